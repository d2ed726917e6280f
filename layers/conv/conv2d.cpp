#include <halftone/core/ops.h>
#include <halftone/layers/conv.h>

#include "core/autograd/tape.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/tensor/tracer.h"
#include "layers/chain/backward.h"
#include "layers/chain/chain.h"
#include "layers/conv/arguments.h"
#include "layers/conv/depthwise/tiling.h"
#include "layers/conv/folding.h"
#include "layers/conv/fp8/layer.h"
#include "layers/conv/moments/moments.h"
#include "layers/conv/passes.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kConv2d = "conv2d";

/// The convolution without its bias. A `bias` that is given gets its gradient from this node, by the weight's kernel.
Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias, const FoldedConv& conv) {
  const Tensor x = conv.input.fold(input);
  const Tensor w = conv.weight.fold(weight);
  const FusionScope fusing;
  Tensor saved_input;
  if (needs_tape({weight})) saved_input = pending_of(x) ? cheapest_to_save(input) : x;
  const Tensor output = conv_forward(conv.problem, x, w);

  const auto backward = [conv, own = std::weak_ptr(TensorImpl::of(output).storage)](const Backward& context) {
    std::vector<Tensor> grads(3);
    if (const auto found = gradients_by_moments(context.grad, own, context.needs_grad[0], context.needs_grad[1])) {
      if (context.needs_grad[0]) grads[0] = conv.input.unfold(found->input);
      if (context.needs_grad[1]) grads[1] = conv.weight.unfold(found->weight);
      return grads;
    }
    const Tensor grad = as_rows(context.grad, conv.problem.dtype);
    if (context.needs_grad[0]) grads[0] = conv.input.unfold(conv_data_gradient(conv.problem, context.saved[1], grad));
    const ConvProblem& p = conv.problem;
    if (context.needs_grad[2]) grads[2] = new_contiguous({p.out_channels}, DType::Float32, grad.device());
    if (context.needs_grad[1]) {
      grads[1] = conv.weight.unfold(conv_weight_gradient(p, context.saved[0], grad, grads[2]));
    } else if (context.needs_grad[2]) {
      sum_bias_gradient(grad, grads[2]);
    }
    return grads;
  };
  return with_backward(kConv2d, output, {input, weight, bias}, {saved_input, input.requires_grad() ? w : Tensor()},
                       backward);
}

}  // namespace

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  if (is_tracing())
    return traced("conv2d", {input, weight, bias, options.stride, options.padding, options.dilation, options.groups},
                  [&] { return conv2d(input, weight, bias, options); });
  check_conv_arguments(kConv2d, input, weight, bias, options);
  const DType dtype = op_dtype(Op::Conv, input.dtype(), weight.dtype());
  const FoldedConv conv = fold_conv(make_conv_problem(input.shape(), weight.shape(), options, dtype));
  if (const Tensor output = try_fp8({kConv2d, conv.problem, input, weight, {}, input.size(0)}); output.defined())
    return add_conv_bias(kConv2d, output, weight, bias);
  // Otherwise the chain that adds the bias also sums its gradient.
  const bool sums_with_weight = bias.defined() && is_half(dtype) && suits_depthwise_kernels(conv.problem);
  const Tensor output = convolve(input, weight, sums_with_weight ? bias : Tensor(), conv);
  return add_conv_bias(kConv2d, output, weight, sums_with_weight ? bias.detach() : bias);
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel, const Conv2dOptions& options)
    : options_(options) {
  check_conv_options(kConv2d, options);
  weight_ = add_parameter("weight", new_conv_weight("Conv2d", in_channels, out_channels, kernel, options.groups));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), weight_.numel() / out_channels));
}

Tensor Conv2d::forward(const Tensor& input) { return conv2d(input, weight_, bias_, options_); }

}  // namespace halftone
