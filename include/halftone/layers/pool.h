// Pooling over the last two dimensions of [N, C, H, W].
#pragma once

#include <halftone/core/module.h>
#include <halftone/layers/size2d.h>

namespace halftone {

struct Pool2dOptions {
  std::optional<Size2d> stride{};  ///< The kernel's size if unset.
  Size2d padding = 0;              ///< At most half the kernel.
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< For averages.
};

Tensor max_pool2d(const Tensor& input, Size2d kernel, const Pool2dOptions& options = {});
Tensor avg_pool2d(const Tensor& input, Size2d kernel, const Pool2dOptions& options = {});
Tensor adaptive_max_pool2d(const Tensor& input, Size2d output);
Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output);

struct PooledWithIndices {
  Tensor values;
  Tensor indices;  ///< Int64: where each maximum is in its channel, as row * W + column. The first among equals.
};
PooledWithIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel, const Pool2dOptions& options = {});
/// Puts each value at its index in an image of zeros.
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2d output);

/// Give it the pool's kernel and options. Without an output size, it takes the smallest that pools to the input's.
class MaxUnpool2d : public Module {
 public:
  explicit MaxUnpool2d(Size2d kernel, const Pool2dOptions& options = {}) : kernel_(kernel), options_(options) {}
  Tensor operator()(const Tensor& input, const Tensor& indices, std::optional<Size2d> output = {}) const;

 private:
  Size2d kernel_;
  Pool2dOptions options_;
};

template <Tensor (*Function)(const Tensor&, Size2d, const Pool2dOptions&)>
class Pool2d : public Module {
 public:
  explicit Pool2d(Size2d kernel, const Pool2dOptions& options = {}) : kernel_(kernel), options_(options) {}

 protected:
  Tensor forward(const Tensor& input) override { return Function(input, kernel_, options_); }

 private:
  Size2d kernel_;
  Pool2dOptions options_;
};

template <Tensor (*Function)(const Tensor&, Size2d)>
class AdaptivePool2d : public Module {
 public:
  explicit AdaptivePool2d(Size2d output) : output_(output) {}

 protected:
  Tensor forward(const Tensor& input) override { return Function(input, output_); }

 private:
  Size2d output_;
};

using MaxPool2d = Pool2d<max_pool2d>;
using AvgPool2d = Pool2d<avg_pool2d>;
using AdaptiveMaxPool2d = AdaptivePool2d<adaptive_max_pool2d>;
using AdaptiveAvgPool2d = AdaptivePool2d<adaptive_avg_pool2d>;

}  // namespace halftone
