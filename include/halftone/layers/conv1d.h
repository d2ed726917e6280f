// Convolution and pooling over the last dimension of [N, C, L]. They run as their 2-D forms on images one pixel high.
#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;  ///< Whether the module has one. The function goes by its argument.
};

/// input [N, C, L], weight [K, C / groups, S], bias [K] or undefined.
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Conv1dOptions& options = {});

class Conv1d : public Module {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel, const Conv1dOptions& options = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override { return conv1d(input, weight_, bias_, options_); }

 private:
  Conv1dOptions options_;
  Tensor weight_;
  Tensor bias_;
};

/// As Pool2dOptions.
struct Pool1dOptions {
  std::optional<std::int64_t> stride{};
  std::int64_t padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

Tensor max_pool1d(const Tensor& input, std::int64_t kernel, const Pool1dOptions& options = {});
Tensor avg_pool1d(const Tensor& input, std::int64_t kernel, const Pool1dOptions& options = {});
Tensor adaptive_max_pool1d(const Tensor& input, std::int64_t output);
Tensor adaptive_avg_pool1d(const Tensor& input, std::int64_t output);

template <Tensor (*Function)(const Tensor&, std::int64_t, const Pool1dOptions&)>
class Pool1d : public Module {
 public:
  explicit Pool1d(std::int64_t kernel, const Pool1dOptions& options = {}) : kernel_(kernel), options_(options) {}

 protected:
  Tensor forward(const Tensor& input) override { return Function(input, kernel_, options_); }

 private:
  std::int64_t kernel_;
  Pool1dOptions options_;
};

template <Tensor (*Function)(const Tensor&, std::int64_t)>
class AdaptivePool1d : public Module {
 public:
  explicit AdaptivePool1d(std::int64_t output) : output_(output) {}

 protected:
  Tensor forward(const Tensor& input) override { return Function(input, output_); }

 private:
  std::int64_t output_;
};

using MaxPool1d = Pool1d<max_pool1d>;
using AvgPool1d = Pool1d<avg_pool1d>;
using AdaptiveMaxPool1d = AdaptivePool1d<adaptive_max_pool1d>;
using AdaptiveAvgPool1d = AdaptivePool1d<adaptive_avg_pool1d>;

}  // namespace halftone
