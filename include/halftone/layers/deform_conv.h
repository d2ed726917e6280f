#pragma once

#include <halftone/layers/conv.h>

namespace halftone {

/// torchvision's deform_conv2d (Dai et al., 2017). For each output pixel, `offset` [N, 2 * G * R * S, H', W'] moves
/// each tap by a y and an x, in each of G groups of input channels. `mask` [N, G * R * S, H', W'] scales the taps, or
/// is undefined. The rest is as in conv2d. Positions are FP32, and gradients are summed in FP32 in a fixed order.
Tensor deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight, const Tensor& bias = {},
                     const Conv2dOptions& options = {}, const Tensor& mask = {});

class DeformConv2d : public Module {
 public:
  DeformConv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel, const Conv2dOptions& options = {});

  Tensor operator()(const Tensor& input, const Tensor& offset, const Tensor& mask = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Conv2dOptions options_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftone
