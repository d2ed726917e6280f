#include <halftone/core/ops.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/conv1d.h>
#include <halftone/layers/pool.h>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"
#include "layers/conv/arguments.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

Tensor as_image(std::string_view op, std::string_view role, const Tensor& x) {
  require_floating(op, role, x);
  if (x.dim() != 3) fail(op, "the {} must have three dimensions, but is {}", role, text_of(x));
  return x.unsqueeze(2);
}

Conv2dOptions one_pixel_high(const Conv1dOptions& options) {
  return {{1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups, options.bias};
}

Pool2dOptions one_pixel_high(const Pool1dOptions& options, int64_t kernel) {
  return {
      Size2d{1, options.stride.value_or(kernel)}, {0, options.padding}, options.ceil_mode, options.count_include_pad};
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  const Tensor image = as_image("conv1d", "input", input);
  const Tensor filters = as_image("conv1d", "weight", weight);
  check_conv_arguments("conv1d", image, filters, bias, one_pixel_high(options));
  return conv2d(image, filters, bias, one_pixel_high(options)).squeeze(2);
}

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel, const Conv1dOptions& options)
    : options_(options) {
  check_conv_options("conv1d", one_pixel_high(options));
  weight_ = add_parameter("weight",
                          new_conv_weight("Conv1d", in_channels, out_channels, {1, kernel}, options.groups).squeeze(2));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), weight_.numel() / out_channels));
}

Tensor max_pool1d(const Tensor& input, int64_t kernel, const Pool1dOptions& options) {
  return max_pool2d(as_image("max_pool1d", "input", input), {1, kernel}, one_pixel_high(options, kernel)).squeeze(2);
}

Tensor avg_pool1d(const Tensor& input, int64_t kernel, const Pool1dOptions& options) {
  return avg_pool2d(as_image("avg_pool1d", "input", input), {1, kernel}, one_pixel_high(options, kernel)).squeeze(2);
}

Tensor adaptive_max_pool1d(const Tensor& input, int64_t output) {
  return adaptive_max_pool2d(as_image("adaptive_max_pool1d", "input", input), {1, output}).squeeze(2);
}

Tensor adaptive_avg_pool1d(const Tensor& input, int64_t output) {
  return adaptive_avg_pool2d(as_image("adaptive_avg_pool1d", "input", input), {1, output}).squeeze(2);
}

}  // namespace halftone
