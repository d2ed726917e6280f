#pragma once

#include <halftone/core/module.h>
#include <halftone/layers/size2d.h>

namespace halftone {

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;  ///< Whether the module has one. The function goes by its argument.
};

/// input [N, C, H, W], weight [K, C / groups, R, S], bias [K] or undefined. Outside a mixed-precision model it
/// runs in the weight's type.
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});

class Conv2d : public Module {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel, const Conv2dOptions& options = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Conv2dOptions options_;
  Tensor weight_;
  Tensor bias_;
};

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;  ///< Less than the stride.
  Size2d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;  ///< Whether the module has one. The function goes by its argument.
};

/// input [N, C, H, W], weight [C, K / groups, R, S], bias [K] or undefined.
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

class ConvTranspose2d : public Module {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel,
                  const ConvTranspose2dOptions& options = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override { return conv_transpose2d(input, weight_, bias_, options_); }

 private:
  ConvTranspose2dOptions options_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftone
