#include <halftone/core/autograd.h>
#include <halftone/layers/activation.h>

#include "core/module/cast_policy.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"
#include "layers/activation/formulas.h"
#include "layers/chain/chain.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void run_formula(std::string_view name, fusion::Function function, Activation activation, const Tensor& output,
                 Operands operands) {
  if (activation.kind == ActivationKind::LeakyRelu) operands.emplace_back(activation.slope);
  std::visit([&](auto which) { map_into(name, which, output, operands); }, function);
}

Tensor activate(const Tensor& input, Activation activation) {
  if (is_tracing())
    return traced(activation.name(), {input, double{activation.slope}}, [&] { return activate(input, activation); });
  const std::string_view name = activation.name();
  require_floating(name, "input", input);
  const Tensor x = input.to(op_dtype(Op::Activation, input.dtype()));
  if (Tensor fused = activate_in_chain(x, activation); fused.defined()) return fused;

  const Tensor output = new_like(x, x.dtype());
  const Formulas formulas = formulas_of(activation.kind, is_half(x.dtype()));
  run_formula(name, formulas.value, activation, output, {x});
  // A ReLU's output has its input's sign, and the next op saves it anyway.
  const Tensor& saved = activation.kind == ActivationKind::Relu ? output : x;
  return with_backward(name, output, {x}, {saved}, [name, activation, formulas](const Backward& context) {
    Tensor grad = new_like(context.saved[0], context.grad.dtype());
    run_formula(std::string(name) + "_backward", formulas.gradient, activation, grad, {context.grad, context.saved[0]});
    return std::vector{grad};
  });
}

}  // namespace

Tensor relu(const Tensor& x) { return activate(x, {ActivationKind::Relu}); }
Tensor relu6(const Tensor& x) { return activate(x, {ActivationKind::Relu6}); }
Tensor gelu(const Tensor& x) { return activate(x, {ActivationKind::Gelu}); }
Tensor silu(const Tensor& x) { return activate(x, {ActivationKind::Silu}); }
Tensor sigmoid(const Tensor& x) { return activate(x, {ActivationKind::Sigmoid}); }
Tensor tanh(const Tensor& x) { return activate(x, {ActivationKind::Tanh}); }
Tensor gelu_tanh(const Tensor& x) { return activate(x, {ActivationKind::GeluTanh}); }
Tensor hardswish(const Tensor& x) { return activate(x, {ActivationKind::Hardswish}); }
Tensor hardsigmoid(const Tensor& x) { return activate(x, {ActivationKind::Hardsigmoid}); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return activate(x, {ActivationKind::LeakyRelu, static_cast<float>(negative_slope)});
}

}  // namespace halftone
