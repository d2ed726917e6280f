#include "layers/conv/arguments.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/tensor/layout.h"
#include "core/tensor/tensor_impl.h"
#include "layers/chain/chain.h"
#include "layers/default_init.h"

namespace halftone::detail {
namespace {

constexpr int64_t kLargestSize = 1 << 30;

ConvAxis make_axis(int64_t input, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation) {
  const int64_t output = (input + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1;
  return {static_cast<int>(input),  static_cast<int>(output),  static_cast<int>(kernel),
          static_cast<int>(stride), static_cast<int>(padding), static_cast<int>(dilation)};
}

}  // namespace

void check_conv_options(std::string_view op, const Conv2dOptions& options) {
  const auto require = [op](const char* what, Size2d value, int64_t least) {
    if (lesser(value.height, value.width) < least || greater(value.height, value.width) > kLargestSize >> 8) {
      fail(op, "the {} must be from {} to 2^22, but is [{}, {}]", what, least, value.height, value.width);
    }
  };
  require("stride", options.stride, 1);
  require("padding", options.padding, 0);
  require("dilation", options.dilation, 1);
  if (options.groups < 1) fail(op, "the number of groups must be positive, but is {}", options.groups);
}

void refuse_conv(std::string_view op, const Tensor& input, const Tensor& weight, const std::string& reason) {
  fail(op, "input {} and weight {} do not fit: {}", text_of(input.shape()), text_of(weight.shape()), reason);
}

void check_conv_operands(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias) {
  require_floating(op, "input", input);
  require_floating(op, "weight", weight);
  require_same_device(op, {input, weight, bias});
  if (input.dim() != 4 || weight.dim() != 4)
    refuse_conv(op, input, weight, "they must be [N, C, H, W] and [K, C / groups, R, S]");
  for (int dim = 0; dim < 4; ++dim) {
    if (greater(input.size(dim), weight.size(dim)) > kLargestSize)
      refuse_conv(op, input, weight, "a size is above 2^30");
  }
  if (weight.size(2) == 0 || weight.size(3) == 0) refuse_conv(op, input, weight, "the kernel is empty");
}

void check_conv_arguments(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                          const Conv2dOptions& options) {
  check_conv_options(op, options);
  check_conv_operands(op, input, weight, bias);
  const auto refuse = [&](const std::string& reason) { refuse_conv(op, input, weight, reason); };
  if (input.size(1) != weight.size(1) * options.groups) {
    refuse(fmt::format("in {} group(s) the weight takes {} channels", options.groups, weight.size(1) * options.groups));
  }
  if (weight.size(0) % options.groups != 0)
    refuse(fmt::format("the filters do not split into {} groups", options.groups));
  if ((weight.size(2) - 1) * options.dilation.height >= input.size(2) + 2 * options.padding.height ||
      (weight.size(3) - 1) * options.dilation.width >= input.size(3) + 2 * options.padding.width) {
    refuse("the kernel is larger than the padded input");
  }
}

ConvProblem make_conv_problem(const Shape& input, const Shape& weight, const Conv2dOptions& o, DType dtype) {
  return {static_cast<int>(input[0]),
          static_cast<int>(input[1]),
          static_cast<int>(weight[0]),
          static_cast<int>(o.groups),
          make_axis(input[2], weight[2], o.stride.height, o.padding.height, o.dilation.height),
          make_axis(input[3], weight[3], o.stride.width, o.padding.width, o.dilation.width),
          dtype,
          settings().tf32 && dtype == DType::Float32};
}

Tensor add_conv_bias(std::string_view op, const Tensor& output, const Tensor& weight, const Tensor& bias) {
  if (!bias.defined()) return output;
  if (bias.shape() != Shape{output.size(1)} || !is_floating(bias.dtype())) {
    fail(op, "the bias {} does not fit the weight {}", text_of(bias), text_of(weight));
  }
  return add_bias(output, bias.contiguous());
}

Tensor new_conv_weight(std::string_view op, int64_t channels, int64_t filters, Size2d kernel, int64_t groups) {
  if (lesser(channels, filters) < 1 || lesser(kernel.height, kernel.width) < 1) {
    fail(op, "the channels ({} and {}) and the kernel [{}, {}] must be positive", channels, filters, kernel.height,
         kernel.width);
  }
  if (channels % groups != 0 || filters % groups != 0) {
    fail(op, "{} and {} channels do not both split into {} groups", channels, filters, groups);
  }
  const Tensor weight = empty({filters, kernel.height, kernel.width, channels / groups}).permute({0, 3, 1, 2});
  TensorImpl::of(weight).arrangement = Arrangement::Filters;
  return default_init(weight, channels / groups * kernel.height * kernel.width);
}

}  // namespace halftone::detail
