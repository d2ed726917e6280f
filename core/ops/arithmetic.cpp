// The differentiable elementwise ops, and comparisons.
#include <halftone/core/ops.h>

#include <array>

#include "core/attention/lazy_scores.h"
#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/launch/pending.h"
#include "core/module/cast_policy.h"
#include "core/module/master.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

DType result_dtype(std::string_view name, const Operands& operands) {
  for (const Operand& operand : operands) {
    if (!contents_of(operand).is_number) require_defined(name, "operand", contents_of(operand).tensor);
  }
  return common_dtype(operands);
}

DType floating_dtype(std::string_view name, const Operands& operands) {
  const DType dtype = result_dtype(name, operands);
  return is_floating(dtype) ? dtype : DType::Float32;
}

DType exponential_dtype(std::string_view name, const Operands& operands) {
  std::uint8_t origins = 0;
  for (const Operand& operand : operands) origins |= origins_of(contents_of(operand).tensor);
  return exp_dtype(floating_dtype(name, operands), origins);
}

/// Marks a sum of which one term has no tape, and depends on the parameters only by way of a gradient.
Tensor note_gradient_term(Tensor result, const Operand& a, const Operand& b) {
  const std::shared_ptr<Node>& node = TensorImpl::of(result).node;
  for (const Tensor& term : {contents_of(a).tensor, contents_of(b).tensor}) {
    const bool is_from_gradient = (origins_of(term) & (kFromGradient | kFromParameters)) == kFromGradient;
    if (node && is_from_gradient && !term.requires_grad()) node->adds_gradient_term = true;
  }
  return result;
}

Tensor with_zero_gradient(std::string_view name, const Tensor& output, const Tensor& x) {
  return with_backward(name, output, {x}, {},
                       [](const Backward& context) { return std::vector{zeros_like(context.grad)}; });
}

/// For the functions that are constant between their steps.
Tensor stepwise(std::string_view name, const Tensor& x, Transcendental function) {
  const DType dtype = result_dtype(name, {x});
  return is_floating(dtype) ? with_zero_gradient(name, map(name, function, dtype, {x}), x) : x.clone();
}

bool wants_gradient(const Operand& operand) {
  return !contents_of(operand).is_number && contents_of(operand).tensor.requires_grad();
}

/// One side's gradient, before it is summed over the dimensions that were broadcast.
using PartialGradient = Tensor (*)(int side, const Tensor& grad, DType dtype, const Operand& a, const Operand& b);

/// Which operands backward reads.
enum class Keeps : std::uint8_t { Neither, TheOther, Both };

Tensor attach_binary(std::string_view name, const Tensor& output, const Operand& a, const Operand& b, Keeps keeps,
                     PartialGradient partial) {
  if (!needs_tape({contents_of(a).tensor, contents_of(b).tensor})) return output;
  struct Side {
    double number;
    Shape shape;
    DType dtype;
  };
  const auto describe = [](const Operand& operand) {
    if (contents_of(operand).is_number) return Side{contents_of(operand).number, {}, DType::Float32};
    return Side{0, contents_of(operand).tensor.shape(), contents_of(operand).tensor.dtype()};
  };
  const auto kept = [&](const Operand& operand, const Operand& other) {
    switch (keeps) {
      case Keeps::Both: return contents_of(operand).tensor;
      case Keeps::TheOther: return wants_gradient(other) ? contents_of(operand).tensor : Tensor();
      case Keeps::Neither: break;
    }
    return Tensor();
  };
  const auto backward = [partial, sides = std::array{describe(a), describe(b)}](const Backward& context) {
    const auto operand = [&](int side) {
      return context.saved[side].defined() ? Operand(context.saved[side]) : Operand(sides[side].number);
    };
    std::vector<Tensor> grads(2);
    for (int side = 0; side < 2; ++side) {
      if (!context.needs_grad[side]) continue;
      grads[side] = sum_to(partial(side, context.grad, sides[side].dtype, operand(0), operand(1)), sides[side].shape);
    }
    return grads;
  };
  return with_backward(name, output, {contents_of(a).tensor, contents_of(b).tensor}, {kept(a, b), kept(b, a)},
                       backward);
}

/// `gradient` takes the output's gradient, and the input or the output.
template <class Function, class Gradient>
Tensor unary(std::string_view name, const Tensor& x, DType dtype, Function function, Gradient gradient,
             bool from_output) {
  const Tensor output = map(name, function, dtype, {x});
  return with_backward(name, output, {x}, {from_output ? output : x},
                       [name, gradient, dtype = x.dtype()](const Backward& context) {
                         const Operands operands{context.grad, context.saved[0]};
                         return std::vector{map(std::string(name) + "_backward", gradient, dtype, operands)};
                       });
}

Tensor fused_sum(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype() || a.device() != b.device() || reads_masters({a, b})) return {};
  const FusionScope fusing;
  for (const auto& [self, other] : {std::pair{a, b}, std::pair{b, a}}) {
    const auto pending = pending_behind_view(self);
    Tensor sum = pending ? pending->plus(self, other) : Tensor();
    if (sum.defined()) return sum;
  }
  return {};
}

Tensor compare(std::string_view name, Arithmetic function, const Operand& a, const Operand& b) {
  // A number is rounded as the tensor's elements were, so that half(0.1) == 0.1.
  const DType dtype = result_dtype(name, {a, b});
  const auto rounded = [dtype, is_exact = reads_masters({a, b})](const Operand& operand) {
    if (!contents_of(operand).is_number || !is_half(dtype) || is_exact) return operand;
    return Operand(rounded_to(dtype, static_cast<float>(contents_of(operand).number)));
  };
  return map(name, function, DType::Bool, {rounded(a), rounded(b)});
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  if (Tensor scores = lazy_arithmetic('+', a, b); scores.defined()) return scores;
  const DType dtype = result_dtype("add", {a, b});
  if (!contents_of(a).is_number && !contents_of(b).is_number) {
    Tensor fused = fused_sum(contents_of(a).tensor, contents_of(b).tensor);
    if (fused.defined()) return fused;
  }
  const auto partial = [](int, const Tensor& grad, DType, const Operand&, const Operand&) { return grad; };
  return note_gradient_term(
      attach_binary("add", map("add", Arithmetic::Add, dtype, {a, b}), a, b, Keeps::Neither, partial), a, b);
}

Tensor operator-(const Operand& a, const Operand& b) {
  if (Tensor scores = lazy_arithmetic('-', a, b); scores.defined()) return scores;
  const Tensor output = map("sub", Arithmetic::Sub, result_dtype("sub", {a, b}), {a, b});
  const auto partial = [](int side, const Tensor& grad, DType, const Operand&, const Operand&) {
    return side == 0 ? grad : -grad;
  };
  return note_gradient_term(attach_binary("sub", output, a, b, Keeps::Neither, partial), a, b);
}

Tensor operator*(const Operand& a, const Operand& b) {
  if (Tensor scores = lazy_arithmetic('*', a, b); scores.defined()) return scores;
  return attach_binary("mul", map("mul", Arithmetic::Mul, result_dtype("mul", {a, b}), {a, b}), a, b, Keeps::TheOther,
                       [](int side, const Tensor& grad, DType dtype, const Operand& left, const Operand& right) {
                         return map("mul_backward", Arithmetic::Mul, dtype, {grad, side == 0 ? right : left});
                       });
}

Tensor operator/(const Operand& a, const Operand& b) {
  if (Tensor scores = lazy_arithmetic('/', a, b); scores.defined()) return scores;
  return attach_binary("div", map("div", Transcendental::Div, floating_dtype("div", {a, b}), {a, b}), a, b,
                       wants_gradient(b) ? Keeps::Both : Keeps::TheOther,
                       [](int side, const Tensor& grad, DType dtype, const Operand& left, const Operand& right) {
                         if (side == 0) return map("div_backward", Transcendental::Div, dtype, {grad, right});
                         return map("div_backward", Transcendental::DivisorGrad, dtype, {grad, left, right});
                       });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const DType dtype = exponential_dtype("pow", {base, exponent});
  return attach_binary("pow", map("pow", Transcendental::Pow, dtype, {base, exponent}), base, exponent, Keeps::Both,
                       [](int side, const Tensor& grad, DType own, const Operand& left, const Operand& right) {
                         const auto function =
                             side == 0 ? Transcendental::PowBaseGrad : Transcendental::PowExponentGrad;
                         return map("pow_backward", function, own, {grad, left, right});
                       });
}

Tensor maximum(const Operand& a, const Operand& b) {
  return attach_binary("maximum", map("maximum", Arithmetic::Maximum, result_dtype("maximum", {a, b}), {a, b}), a, b,
                       Keeps::Both,
                       [](int side, const Tensor& grad, DType dtype, const Operand& left, const Operand& right) {
                         return map("maximum_backward", Arithmetic::MaximumGrad, dtype,
                                    {grad, side == 0 ? left : right, side == 0 ? right : left});
                       });
}

Tensor minimum(const Operand& a, const Operand& b) {
  return attach_binary("minimum", map("minimum", Arithmetic::Minimum, result_dtype("minimum", {a, b}), {a, b}), a, b,
                       Keeps::Both,
                       [](int side, const Tensor& grad, DType dtype, const Operand& left, const Operand& right) {
                         return map("minimum_backward", Arithmetic::MaximumGrad, dtype,
                                    {grad, side == 0 ? right : left, side == 0 ? left : right});
                       });
}

Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  require_defined("where", "condition", condition);
  if (condition.dtype() != DType::Bool) fail("where", "the condition must be bool, but is {}", text_of(condition));
  if (Tensor scores = lazy_where(condition, if_true, if_false); scores.defined()) return scores;
  const DType dtype = result_dtype("where", {if_true, if_false});
  const Tensor output =
      map("where", Arithmetic::Where, dtype, {condition, saturate(if_true, dtype), saturate(if_false, dtype)});
  const auto shape_of = [](const Operand& operand) {
    return contents_of(operand).is_number ? Shape() : contents_of(operand).tensor.shape();
  };
  return with_backward("where", output, {contents_of(if_true).tensor, contents_of(if_false).tensor}, {condition},
                       [first = shape_of(if_true), second = shape_of(if_false)](const Backward& context) {
                         std::vector<Tensor> grads(2);
                         if (context.needs_grad[0]) grads[0] = sum_to(where(context.saved[0], context.grad, 0), first);
                         if (context.needs_grad[1]) grads[1] = sum_to(where(context.saved[0], 0, context.grad), second);
                         return grads;
                       });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  require_defined("masked_fill", "input", x);
  require_defined("masked_fill", "mask", mask);
  if (mask.dtype() != DType::Bool) fail("masked_fill", "the mask must be bool, but is {}", text_of(mask));
  broadcast_shape("masked_fill", x.shape(), mask.shape());
  const Tensor& given = contents_of(value).tensor;
  if (given.defined() && given.dim() > 0) fail("masked_fill", "the value must be a scalar, but is {}", text_of(given));
  // The result keeps the input's type, whatever the value's.
  if (!is_floating(x.dtype())) return where(mask, full({}, value, {x.dtype(), x.device()}), x);
  const Operand filler =
      x.dim() == 0 && given.defined() ? contents_of(saturate(value, x.dtype())).tensor.to(x.dtype()) : value;
  return where(mask, filler, x);
}

Tensor operator==(const Operand& a, const Operand& b) { return compare("eq", Arithmetic::Equal, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare("ne", Arithmetic::NotEqual, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return compare("lt", Arithmetic::Less, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare("le", Arithmetic::LessEqual, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return compare("gt", Arithmetic::Less, b, a); }
Tensor operator>=(const Operand& a, const Operand& b) { return compare("ge", Arithmetic::LessEqual, b, a); }
Tensor logical_and(const Tensor& a, const Tensor& b) { return compare("logical_and", Arithmetic::And, a, b); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return compare("logical_or", Arithmetic::Or, a, b); }
Tensor logical_not(const Tensor& x) { return compare("logical_not", Arithmetic::Equal, x, 0); }
Tensor isfinite(const Tensor& x) { return map("isfinite", Arithmetic::IsFinite, DType::Bool, {x}); }

Tensor operator-(const Tensor& x) {
  return with_backward("neg", map("neg", Arithmetic::Neg, result_dtype("neg", {x}), {x}), {x}, {},
                       [](const Backward& context) { return std::vector{-context.grad}; });
}

Tensor abs(const Tensor& x) {
  return unary("abs", x, result_dtype("abs", {x}), Arithmetic::Abs, Arithmetic::AbsGrad, false);
}

Tensor exp(const Tensor& x) {
  return unary("exp", x, exponential_dtype("exp", {x}), Transcendental::Exp, Arithmetic::Mul, true);
}

Tensor log(const Tensor& x) {
  return unary("log", x, exponential_dtype("log", {x}), Transcendental::Log, Transcendental::Div, false);
}

Tensor expm1(const Tensor& x) {
  return unary("expm1", x, exponential_dtype("expm1", {x}), Transcendental::Expm1, Transcendental::Expm1Grad, false);
}

Tensor log1p(const Tensor& x) {
  return unary("log1p", x, exponential_dtype("log1p", {x}), Transcendental::Log1p, Transcendental::Log1pGrad, false);
}

Tensor erf(const Tensor& x) {
  return unary("erf", x, floating_dtype("erf", {x}), Transcendental::Erf, Transcendental::ErfGrad, false);
}

Tensor sign(const Tensor& x) {
  return with_zero_gradient("sign", map("sign", Arithmetic::Sign, result_dtype("sign", {x}), {x}), x);
}

Tensor floor(const Tensor& x) { return stepwise("floor", x, Transcendental::Floor); }
Tensor ceil(const Tensor& x) { return stepwise("ceil", x, Transcendental::Ceil); }
Tensor round(const Tensor& x) { return stepwise("round", x, Transcendental::Round); }

Tensor sqrt(const Tensor& x) {
  return unary("sqrt", x, floating_dtype("sqrt", {x}), Transcendental::Sqrt, Transcendental::SqrtGrad, true);
}

Tensor rsqrt(const Tensor& x) {
  return unary("rsqrt", x, floating_dtype("rsqrt", {x}), Transcendental::Rsqrt, Transcendental::RsqrtGrad, true);
}

Tensor sin(const Tensor& x) {
  return unary("sin", x, floating_dtype("sin", {x}), Transcendental::Sin, Transcendental::SinGrad, false);
}

Tensor cos(const Tensor& x) {
  return unary("cos", x, floating_dtype("cos", {x}), Transcendental::Cos, Transcendental::CosGrad, false);
}

Tensor clamp(const Tensor& x, double low, double high) {
  if (is_tracing()) return traced("clamp", {x, low, high}, [&] { return clamp(x, low, high); });
  if (!(low <= high)) fail("clamp", "the lower bound {} is above the upper bound {}", low, high);
  DType dtype = result_dtype("clamp", {x});
  if (std::trunc(low) != low || std::trunc(high) != high) dtype = floating_dtype("clamp", {x});
  const Tensor output =
      is_floating(dtype) ? map("clamp", Arithmetic::Clamp, dtype, {x, low, high}) : new_like(x, dtype);
  if (!is_floating(dtype)) map_integers_into("clamp", Arithmetic::Clamp, output, {x, low, high});
  return with_backward("clamp", output, {x}, {x}, [low, high](const Backward& context) {
    const Tensor& input = context.saved[0];
    return std::vector{where(logical_and(input >= low, input <= high), context.grad, 0)};
  });
}

}  // namespace halftone
