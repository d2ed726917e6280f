// A linear layer runs as a 1x1 convolution of its rows, with the same prologues and epilogues (conv/passes.h).
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/linear.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "core/tensor/tracer.h"
#include "layers/chain/backward.h"
#include "layers/chain/chain.h"
#include "layers/conv/fp8/layer.h"
#include "layers/conv/passes.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kLinear = "linear";

/// A convolution numbers its pixels and channels in 32 bits.
constexpr int64_t kLongestLinearSide = 1 << 30;

ConvProblem linear_problem(const Tensor& rows, const Tensor& weight) {
  const DType dtype = op_dtype(Op::Linear, rows.dtype(), weight.dtype());
  const auto count = static_cast<int>(rows.size(0));
  return {.batch = 1,
          .in_channels = static_cast<int>(weight.size(1)),
          .out_channels = static_cast<int>(weight.size(0)),
          .height = {1, 1, 1},
          .width = {count, count, 1},
          .dtype = dtype,
          .tf32 = settings().tf32 && dtype == DType::Float32,
          .is_linear = true};
}

/// The product without the bias. The bias still gets its gradient from this node: that is the sum of the product's own,
/// whatever follows, and the kernel for the weight's gradient has it at hand.
Tensor project_rows(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t samples) {
  const ConvProblem problem = linear_problem(input, weight);
  if (Tensor output = try_fp8({kLinear, problem, input, weight, bias, samples}); output.defined()) return output;
  const Tensor x = as_rows(input, problem.dtype);
  const Tensor w = channels_last(weight, problem.dtype);
  const FusionScope fusing;
  Tensor saved_input;
  if (needs_tape({weight})) saved_input = pending_behind_view(x) ? cheapest_to_save(input) : x;

  const auto backward = [problem, input_dtype = gradient_dtype(input.dtype(), problem.dtype)](const Backward& context) {
    const Tensor grad = as_rows(context.grad, problem.dtype);
    std::vector<Tensor> grads(3);
    if (context.needs_grad[0]) {
      grads[0] = input_dtype == problem.dtype ? conv_data_gradient(problem, context.saved[1], grad)
                                              : gemm("linear_data_gradient", grad, context.saved[1], input_dtype);
    }
    if (context.needs_grad[2]) grads[2] = new_contiguous({problem.out_channels}, DType::Float32, grad.device());
    if (context.needs_grad[1]) {
      // A sum over all rows, which passes FP16's range long before any of its terms does.
      grads[1] = new_contiguous({problem.out_channels, problem.in_channels}, DType::Float32, grad.device());
      conv_weight_gradient(problem, context.saved[0], grad, grads[1], grads[2]);
    } else if (context.needs_grad[2]) {
      sum_bias_gradient(grad, grads[2]);
    }
    return grads;
  };
  return with_backward(kLinear, conv_forward(problem, x, w), {input, weight, bias},
                       {saved_input, input.requires_grad() ? w : Tensor()}, backward);
}

/// The rows come from `samples` equal, independent parts.
Tensor linear_of_rows(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t samples) {
  if (input.size(0) > kLongestLinearSide) {
    const int64_t middle = input.size(0) / 2;
    return cat(
        {linear(input.slice(0, 0, middle), weight, bias), linear(input.slice(0, middle, input.size(0)), weight, bias)},
        0);
  }
  const Tensor output = project_rows(input, weight, bias, samples);
  return bias.defined() ? add_bias(output, with_strides(bias, {1}, bias.dtype())) : output;
}

}  // namespace

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  if (is_tracing()) return traced("linear", {input, weight, bias}, [&] { return linear(input, weight, bias); });
  require_floating(kLinear, "input", input);
  require_floating(kLinear, "weight", weight);
  require_same_device(kLinear, {input, weight, bias});
  if (input.dim() == 0 || weight.dim() != 2 || input.size(-1) != weight.size(1)) {
    fail(kLinear, "input {} and weight {} do not fit: they must be [..., in] and [out, in]", text_of(input.shape()),
         text_of(weight.shape()));
  }
  if (bias.defined() && (bias.shape() != Shape{weight.size(0)} || !is_floating(bias.dtype()))) {
    fail(kLinear, "the bias {} does not fit the weight {}", text_of(bias), text_of(weight));
  }
  if (greater(weight.size(0), weight.size(1)) > kLongestLinearSide)
    fail(kLinear, "the weight {} has a size above 2^30", text_of(weight.shape()));
  if (input.dim() == 2) return linear_of_rows(input, weight, bias, input.size(0));
  Shape shape = without(input.shape(), input.dim() - 1);
  const Tensor rows = input.reshape({element_count(shape), input.size(-1)});
  shape.push_back(weight.size(0));
  return linear_of_rows(rows, weight, bias, input.dim() > 1 ? input.size(0) : 1).reshape(shape);
}

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options) {
  if (in_features < 1 || out_features < 1) {
    fail("Linear", "the numbers of features must be positive, but are {} and {}", in_features, out_features);
  }
  weight_ = add_parameter("weight", default_init(empty({out_features, in_features}), in_features));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_features}), in_features));
}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight_, bias_); }

}  // namespace halftone
