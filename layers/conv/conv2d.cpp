#include <halftone/core/ops.h>
#include <halftone/layers/conv.h>

#include "core/cast_policy.h"
#include "core/check.h"
#include "core/ops/copy.h"
#include "core/settings.h"
#include "core/tape.h"
#include "layers/chain/chain.h"
#include "layers/conv/folding.h"
#include "layers/conv/passes.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kName = "conv2d";
constexpr int64_t kLargestSize = 1 << 30;

void check_options(const Conv2dOptions& options) {
  const auto require = [](const char* what, Size2d value, int64_t least) {
    if (lesser(value.height, value.width) < least || greater(value.height, value.width) > kLargestSize >> 8) {
      fail(kName, "the {} must be from {} to 2^22, but is [{}, {}]", what, least, value.height, value.width);
    }
  };
  require("stride", options.stride, 1);
  require("padding", options.padding, 0);
  require("dilation", options.dilation, 1);
  if (options.groups < 1) fail(kName, "the number of groups must be positive, but is {}", options.groups);
}

void check_arguments(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  require_floating(kName, "input", input);
  require_floating(kName, "weight", weight);
  require_same_device(kName, {input, weight, bias});
  check_options(options);
  const auto refuse = [&](const std::string& reason) {
    fail(kName, "input {} and weight {} do not fit: {}", text_of(input.shape()), text_of(weight.shape()), reason);
  };
  if (input.dim() != 4 || weight.dim() != 4) refuse("they must be [N, C, H, W] and [K, C / groups, R, S]");
  for (int dim = 0; dim < 4; ++dim) {
    if (greater(input.size(dim), weight.size(dim)) > kLargestSize) refuse("a size is above 2^30");
  }
  if (input.size(1) != weight.size(1) * options.groups) {
    refuse(fmt::format("in {} group(s) the weight takes {} channels", options.groups, weight.size(1) * options.groups));
  }
  if (weight.size(0) % options.groups != 0)
    refuse(fmt::format("the filters do not split into {} groups", options.groups));
  if (weight.size(2) == 0 || weight.size(3) == 0) refuse("the kernel is empty");
  if ((weight.size(2) - 1) * options.dilation.height >= input.size(2) + 2 * options.padding.height ||
      (weight.size(3) - 1) * options.dilation.width >= input.size(3) + 2 * options.padding.width) {
    refuse("the kernel is larger than the padded input");
  }
  if (bias.defined() && (bias.shape() != Shape{weight.size(0)} || !is_floating(bias.dtype()))) {
    fail(kName, "the bias {} does not fit the weight {}", text_of(bias), text_of(weight));
  }
}

ConvAxis make_axis(int64_t input, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation) {
  const int64_t output = (input + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1;
  return {static_cast<int>(input),  static_cast<int>(output),  static_cast<int>(kernel),
          static_cast<int>(stride), static_cast<int>(padding), static_cast<int>(dilation)};
}

ConvProblem make_problem(const Tensor& input, const Tensor& weight, const Conv2dOptions& o) {
  const DType dtype = op_dtype(Op::Conv, input.dtype(), weight.dtype());
  return {static_cast<int>(input.size(0)),
          static_cast<int>(input.size(1)),
          static_cast<int>(weight.size(0)),
          static_cast<int>(o.groups),
          make_axis(input.size(2), weight.size(2), o.stride.height, o.padding.height, o.dilation.height),
          make_axis(input.size(3), weight.size(3), o.stride.width, o.padding.width, o.dilation.width),
          dtype,
          settings().tf32 && dtype == DType::Float32};
}

Tensor convolve(const Tensor& input, const Tensor& weight, const FoldedConv& conv) {
  const Tensor x = conv.input.fold(input);
  const Tensor w = conv.weight.fold(weight);
  Tensor saved_input;
  if (needs_tape({weight})) saved_input = pending_of(x) ? cheapest_to_save(input) : x;

  const auto backward = [conv](const Backward& context) {
    const Tensor grad = channels_last(context.grad, conv.problem.dtype);
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) grads[0] = conv.input.unfold(conv_data_gradient(conv.problem, context.saved[1], grad));
    if (context.needs_grad[1])
      grads[1] = conv.weight.unfold(conv_weight_gradient(conv.problem, context.saved[0], grad));
    return grads;
  };
  return with_backward(kName, conv_forward(conv.problem, x, w), {input, weight},
                       {saved_input, input.requires_grad() ? w : Tensor()}, backward);
}

}  // namespace

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  check_arguments(input, weight, bias, options);
  Chain chain;
  chain.source = convolve(input, weight, fold_conv(make_problem(input, weight, options)));
  if (!bias.defined()) return chain.source;
  chain.bias = bias.contiguous();
  return chain.defer();
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel, const Conv2dOptions& options)
    : options_(options) {
  check_options(options);
  if (lesser(in_channels, out_channels) < 1 || lesser(kernel.height, kernel.width) < 1) {
    fail("Conv2d", "the channels ({} and {}) and the kernel [{}, {}] must be positive", in_channels, out_channels,
         kernel.height, kernel.width);
  }
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0) {
    fail("Conv2d", "{} and {} channels do not both split into {} groups", in_channels, out_channels, options.groups);
  }
  const int64_t channels = in_channels / options.groups;
  const int64_t fan_in = channels * kernel.height * kernel.width;
  weight_ = add_parameter(
      "weight",
      default_init(empty({out_channels, kernel.height, kernel.width, channels}).permute({0, 3, 1, 2}), fan_in));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), fan_in));
}

Tensor Conv2d::forward(const Tensor& input) { return conv2d(input, weight_, bias_, options_); }

}  // namespace halftone
