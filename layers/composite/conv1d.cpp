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

// What the layers for images would refuse is refused here first, in terms of the shapes that the user gave.

void require_size(std::string_view op, const char* what, int64_t value, int64_t least = 1) {
  if (value < least || value > 1 << 22) fail(op, "the {} must be from {} to 2^22, but is {}", what, least, value);
}

void check_options(std::string_view op, const Conv1dOptions& options) {
  require_size(op, "stride", options.stride);
  require_size(op, "padding", options.padding, 0);
  require_size(op, "dilation", options.dilation);
  require_size(op, "number of groups", options.groups);
}

void check_fit(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  check_options("conv1d", options);
  require_same_device("conv1d", {input, weight, bias});
  const auto refuse = [&](const std::string& reason) { refuse_conv("conv1d", input, weight, reason); };
  if (input.size(1) != weight.size(1) * options.groups) {
    refuse(fmt::format("the input must be [N, C, L], and in {} group(s) the weight takes {} channels", options.groups,
                       weight.size(1) * options.groups));
  }
  if (weight.size(0) % options.groups != 0)
    refuse(fmt::format("the filters do not split into {} groups", options.groups));
  require_size("conv1d", "kernel", weight.size(2));
  if ((weight.size(2) - 1) * options.dilation >= input.size(2) + 2 * options.padding) {
    refuse("the kernel is larger than the padded input");
  }
  if (bias.defined() && (bias.shape() != Shape{weight.size(0)} || !is_floating(bias.dtype()))) {
    fail("conv1d", "the bias {} does not fit the weight {}", text_of(bias), text_of(weight));
  }
}

Tensor as_image(std::string_view op, std::string_view role, const Tensor& x) {
  require_floating(op, role, x);
  if (x.dim() != 3) fail(op, "the {} must have three dimensions, but is {}", role, text_of(x));
  return x.unsqueeze(2);
}

Conv2dOptions one_pixel_high(const Conv1dOptions& options) {
  return {{1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups, options.bias};
}

Tensor pooled_image(std::string_view op, const Tensor& input, const char* what, int64_t size) {
  Tensor image = as_image(op, "input", input);
  if (input.size(2) < 1 || input.size(2) > 1 << 24) {
    fail(op, "the input must be [N, C, L] with L from 1 to 2^24, but is {}", text_of(input.shape()));
  }
  require_size(op, what, size);
  return image;
}

Tensor pool_line(std::string_view op, Tensor (*pool)(const Tensor&, Size2d, const Pool2dOptions&), const Tensor& input,
                 int64_t kernel, const Pool1dOptions& options) {
  const Tensor image = pooled_image(op, input, "kernel", kernel);
  const int64_t stride = options.stride.value_or(kernel);
  require_size(op, "stride", stride);
  if (options.padding < 0 || options.padding > kernel / 2) {
    fail(op, "the padding must be from 0 to half the kernel, but is {} for a kernel of {}", options.padding, kernel);
  }
  if (input.size(2) + 2 * options.padding + (options.ceil_mode ? stride - 1 : 0) < kernel) {
    fail(op, "the kernel {} is larger than the padded input {}", kernel, text_of(input.shape()));
  }
  return pool(image, {1, kernel},
              {Size2d{1, stride}, {0, options.padding}, options.ceil_mode, options.count_include_pad})
      .squeeze(2);
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  const Tensor image = as_image("conv1d", "input", input);
  const Tensor filters = as_image("conv1d", "weight", weight);
  check_fit(input, weight, bias, options);
  return conv2d(image, filters, bias, one_pixel_high(options)).squeeze(2);
}

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel, const Conv1dOptions& options)
    : options_(options) {
  check_options("Conv1d", options);
  require_size("Conv1d", "kernel", kernel);
  require_size("Conv1d", "number of channels", lesser(in_channels, out_channels));
  weight_ = add_parameter("weight",
                          new_conv_weight("Conv1d", in_channels, out_channels, {1, kernel}, options.groups).squeeze(2));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), weight_.numel() / out_channels));
}

Tensor max_pool1d(const Tensor& input, int64_t kernel, const Pool1dOptions& options) {
  return pool_line("max_pool1d", max_pool2d, input, kernel, options);
}

Tensor avg_pool1d(const Tensor& input, int64_t kernel, const Pool1dOptions& options) {
  return pool_line("avg_pool1d", avg_pool2d, input, kernel, options);
}

Tensor adaptive_max_pool1d(const Tensor& input, int64_t output) {
  return adaptive_max_pool2d(pooled_image("adaptive_max_pool1d", input, "output size", output), {1, output}).squeeze(2);
}

Tensor adaptive_avg_pool1d(const Tensor& input, int64_t output) {
  return adaptive_avg_pool2d(pooled_image("adaptive_avg_pool1d", input, "output size", output), {1, output}).squeeze(2);
}

}  // namespace halftone
