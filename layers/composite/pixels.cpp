// Layers that move pixels about or drop them.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/resize.h>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void require_drop_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail("drop_path", "the probability must be in [0, 1], but is {}", p);
}

}  // namespace

Tensor drop_path(const Tensor& input, double p, bool training) {
  require_floating("drop_path", "input", input);
  require_drop_probability(p);
  if (input.dim() == 0) fail("drop_path", "the input must have a batch in its first dimension");
  if (!training || p == 0) return input;
  Shape samples(input.dim(), 1);
  samples[0] = input.size(0);
  // The factors stay FP32, since a rounded 1 / (1 - p) would shift the mean.
  return (input * dropout(ones(samples, {.device = input.device()}), p)).to(input.dtype());
}

DropPath::DropPath(double p) : p_(p) { require_drop_probability(p); }

Tensor pixel_shuffle(const Tensor& input, int64_t factor) {
  require_defined("pixel_shuffle", "input", input);
  if (input.dim() != 4 || factor < 1 || input.size(1) % factor != 0 || input.size(1) / factor % factor != 0) {
    fail("pixel_shuffle", "the input {} must be [N, C, H, W], with C a multiple of the square of {}", text_of(input),
         factor);
  }
  const int64_t batch = input.size(0);
  const int64_t channels = input.size(1) / factor / factor;
  const int64_t height = input.size(2);
  const int64_t width = input.size(3);
  // The one copy is made channels-last, as the next convolution wants it.
  return input.reshape({batch, channels, factor, factor, height, width})
      .permute({0, 4, 2, 5, 3, 1})
      .reshape({batch, height * factor, width * factor, channels})
      .permute({0, 3, 1, 2});
}

PooledWithIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel, const Pool2dOptions& options) {
  const Tensor values = max_pool2d(input, kernel, options);
  const NoGrad no_grad;
  const Size2d stride = options.stride.value_or(kernel);
  const TensorOptions beside{.device = input.device()};
  const Tensor pixels = input.detach().to(values.dtype()).flatten(2);
  // A tap in the padding moves to the nearest pixel, which is in the same window.
  const auto taps = [&](int64_t dim, int64_t step, int64_t first) {
    return clamp(arange(values.size(dim), beside) * step + first, 0, static_cast<double>(input.size(dim) - 1));
  };
  Tensor indices = zeros(values.shape(), {DType::Int64, input.device()});
  // From the last tap to the first, so that the first of equal values stays.
  for (int64_t row = kernel.height - 1; row >= 0; --row) {
    for (int64_t column = kernel.width - 1; column >= 0; --column) {
      const Tensor places = taps(2, stride.height, row - options.padding.height).unsqueeze(1) * input.size(3) +
                            taps(3, stride.width, column - options.padding.width);
      const Tensor tap = index_select(pixels, 2, places.flatten()).reshape(values.shape());
      indices = where(logical_or(tap == values, tap != tap), places, indices);  // NOLINT(misc-redundant-expression)
    }
  }
  return {values, indices};
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2d output) {
  require_floating("max_unpool2d", "input", input);
  require_defined("max_unpool2d", "indices", indices);
  if (input.dim() != 4 || indices.shape() != input.shape() || output.height < 1 || output.width < 1) {
    fail("max_unpool2d",
         "the input {} and the indices {} must both be [N, C, H, W], and the output size [{}, {}] positive",
         text_of(input), text_of(indices), output.height, output.width);
  }
  const Tensor canvas =
      zeros({input.size(0), input.size(1), output.height, output.width}, {input.dtype(), input.device()});
  return scatter(canvas.flatten(2), 2, indices.flatten(2), input.flatten(2)).reshape(canvas.shape());
}

Tensor MaxUnpool2d::operator()(const Tensor& input, const Tensor& indices, std::optional<Size2d> output) const {
  const Scope scope(*this);
  const Size2d stride = options_.stride.value_or(kernel_);
  return max_unpool2d(
      input, indices,
      output.value_or(Size2d{(input.size(-2) - 1) * stride.height - 2 * options_.padding.height + kernel_.height,
                             (input.size(-1) - 1) * stride.width - 2 * options_.padding.width + kernel_.width}));
}

}  // namespace halftone
