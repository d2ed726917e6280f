#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/linear.h>

#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "layers/chain/chain.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kLinear = "linear";

Tensor project_rows(const Tensor& input, const Tensor& weight) {
  const DType dtype = op_dtype(Op::Linear, input.dtype(), weight.dtype());
  const Tensor x = with_dtype(input, dtype);
  const Tensor w = with_dtype(weight, dtype);
  const auto backward = [input_dtype = gradient_dtype(input.dtype(), dtype)](const Backward& context) {
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) grads[0] = gemm("linear_data_gradient", context.grad, context.saved[1], input_dtype);
    if (context.needs_grad[1]) {
      grads[1] = gemm("linear_weight_gradient", context.grad.transpose(0, 1), context.saved[0], DType::Float32);
    }
    return grads;
  };
  return with_backward(kLinear, gemm(kLinear, x, w.transpose(0, 1), dtype), {input, weight},
                       {weight.requires_grad() ? x : Tensor(), input.requires_grad() ? w : Tensor()}, backward);
}

}  // namespace

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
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
  if (input.dim() != 2) {
    Shape shape = without(input.shape(), input.dim() - 1);
    const Tensor rows = input.reshape({element_count(shape), input.size(-1)});
    shape.push_back(weight.size(0));
    return linear(rows, weight, bias).reshape(shape);
  }

  Chain chain;
  chain.source = project_rows(input, weight);
  if (!bias.defined()) return chain.source;
  chain.bias = bias.contiguous();
  return chain.defer();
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
