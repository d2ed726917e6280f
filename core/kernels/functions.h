// The elementwise functions of the basic ops and the activations. Each is one expression of up to three operands, a, b
// and c, which the precompiled kernels choose at run time and the generated ones take as text. The transcendental ones
// have a precompiled kernel of their own, because their code would raise the register count of every cheap launch.
#pragma once

#include "core/kernels/elementwise.h"
#include "core/kernels/generic.h"
#include "core/math/gates.h"
#include "core/math/scalar.h"

namespace halftone::detail {

// A function named ...Grad takes the output's gradient as a, and the input as b unless it says otherwise.

// clang-format off
/// On floats or on 64-bit integers.
#define HT_ARITHMETIC_FUNCTIONS(X)                                                                 \
  X(Copy, a)                                                                                       \
  X(Add, unfused_sum(a, b))                                                                        \
  X(Sub, unfused_sum(a, -b))                                                                       \
  X(Mul, unfused_product(a, b))                                                                    \
  X(MultiplyAdd, multiply_add(a, b, c))                                                            \
  X(Maximum, largest(a, b))                                                                        \
  X(Minimum, smallest(a, b))                                                                       \
  X(Clamp, smallest(largest(a, b), c))                                                             \
  X(Where, a != 0 ? b : c)                                                                         \
  X(Equal, a == b)                                                                                 \
  X(NotEqual, a != b)                                                                              \
  X(Less, a < b)                                                                                   \
  X(LessEqual, a <= b)                                                                             \
  X(And, a != 0 && b != 0)                                                                         \
  X(Or, a != 0 || b != 0)                                                                          \
  X(IsFinite, is_finite(static_cast<float>(a)))                                                    \
  X(Neg, -a)                                                                                       \
  X(Abs, a <= 0 ? 0 - a : a)                                                                       \
  X(AbsGrad, b == 0 ? 0 : (b < 0 ? -a : a))                                                        \
  X(MaximumGrad, b == c ? a / 2 : (b < c ? 0 : a)) /* Of b, against c. */                          \
  X(Sign, (a > 0) - (a < 0))                                                                       \
  X(Digit, digit_of(a, b, c))                                                                      \
  X(Relu, a < 0 ? 0 : a)                                                                           \
  X(ReluGrad, b <= 0 ? 0 : a)                                                                      \
  X(LeakyRelu, a < 0 ? unfused_product(a, b) : a)                                                  \
  X(LeakyReluGrad, b <= 0 ? unfused_product(a, c) : a)                                             \
  X(Relu6, a < 0 ? 0 : (a > 6 ? 6 : a))                                                            \
  X(Relu6Grad, b <= 0 || b >= 6 ? 0 : a)

/// On floats. The Quick... ones are exact enough for a 16-bit result.
#define HT_TRANSCENDENTAL_FUNCTIONS(X)                                                             \
  X(Div, a / b)                                                                                    \
  X(DivisorGrad, -a * (b / c) / c)                                                                 \
  X(Pow, b == 2 ? a * a : powf(a, b))                                                              \
  X(PowBaseGrad, c == 0 ? 0 : a * c * (c == 2 ? b : powf(b, c - 1)))                               \
  X(PowExponentGrad, b == 0 && c >= 0 ? 0 : a * powf(b, c) * logf(b))                              \
  X(Exp, expf(a))                                                                                  \
  X(Log, logf(a))                                                                                  \
  X(Sqrt, sqrtf(a))                                                                                \
  X(Rsqrt, 1 / sqrtf(a))                                                                           \
  X(Sin, sinf(a))                                                                                  \
  X(Cos, cosf(a))                                                                                  \
  X(SqrtGrad, a / (2 * b))             /* b is the output. */                                      \
  X(RsqrtGrad, -0.5F * a * b * b * b)  /* b is the output. */                                      \
  X(SinGrad, a * cosf(b))                                                                          \
  X(CosGrad, -a * sinf(b))                                                                         \
  X(Floor, floorf(a))                                                                              \
  X(Ceil, ceilf(a))                                                                                \
  X(Round, rintf(a))                                                                               \
  X(Erf, erff(a))                                                                                  \
  X(ErfGrad, a * 1.12837917F * expf(-b * b))                                                       \
  X(Log1p, log1pf(a))                                                                              \
  X(Log1pGrad, a / unfused_sum(1.0F, b))                                                           \
  X(Expm1, expm1f(a))                                                                              \
  X(Expm1Grad, a * expf(b))                                                                        \
  X(Sigmoid, sigmoidf(a))                                                                          \
  X(SigmoidGrad, a * (sigmoidf(b) * (1 - sigmoidf(b))))                                            \
  X(Tanh, tanhf(a))                                                                                \
  X(TanhGrad, a * fmaf(-tanhf(b), tanhf(b), 1))                                                    \
  X(Gelu, a * normal_cdf(a))                                                                       \
  X(GeluGrad, a * fmaf(b * 0.39894228F, expf(-0.5F * b * b), normal_cdf(b)))                       \
  X(Silu, a * sigmoidf(a))                                                                         \
  X(SiluGrad, a * (sigmoidf(b) * fmaf(b, 1 - sigmoidf(b), 1)))                                     \
  X(GeluTanh, a * cubic_gate<true>(a).value)                                                       \
  X(GeluTanhGrad, a * cubic_gate<true>(b).derivative_of_product(b))                                \
  X(Hardswish, a * hard_gate(a).value)                                                             \
  X(HardswishGrad, a * hard_gate(b).derivative_of_product(b))                                      \
  X(Hardsigmoid, hard_gate(a).value)                                                               \
  X(HardsigmoidGrad, a * hard_gate(b).slope)                                                       \
  X(QuickGelu, a * normal_gate(a).value)                                                           \
  X(QuickGeluGrad, a * normal_gate(b).derivative_of_product(b))                                    \
  X(QuickSilu, a * logistic_gate(a).value)                                                         \
  X(QuickSiluGrad, a * logistic_gate(b).derivative_of_product(b))                                  \
  /* The master a where it rounds to the half b, and otherwise b. c says whether b is BF16. */     \
  X(Reconcile, rounded_to(c != 0 ? DType::BFloat16 : DType::Float16, a) == b ? a : b)
// clang-format on

#define HT_NAME(name, ...) name,
enum class Arithmetic : std::uint8_t { HT_ARITHMETIC_FUNCTIONS(HT_NAME) };
enum class Transcendental : std::uint8_t { HT_TRANSCENDENTAL_FUNCTIONS(HT_NAME) };
#undef HT_NAME

// Keeps the switch outside the loop over the pack.
#define HT_EACH(name, ...)                                   \
  case decltype(which)::name:                                \
    HT_UNROLL                                                \
    for (int i = 0; i < kPack; ++i) {                        \
      [[maybe_unused]] const Value a = first[i];             \
      [[maybe_unused]] const Value b = second[i];            \
      [[maybe_unused]] const Value c = third[i];             \
      first[i] = static_cast<Value>(__VA_ARGS__); /*NOLINT*/ \
    }                                                        \
    break;

template <class Number>
struct ArithmeticFunction {
  using Value = Number;
  Arithmetic which = Arithmetic::Copy;

  HT_PORTABLE void operator()(Value (&first)[kPack], const Value (&second)[kPack], const Value (&third)[kPack]) const {
    switch (which) { HT_ARITHMETIC_FUNCTIONS(HT_EACH) }
  }
};

struct TranscendentalFunction {
  using Value = float;
  Transcendental which = Transcendental::Div;

  HT_PORTABLE void operator()(Value (&first)[kPack], const Value (&second)[kPack], const Value (&third)[kPack]) const {
    switch (which) { HT_TRANSCENDENTAL_FUNCTIONS(HT_EACH) }
  }
};

#undef HT_EACH

}  // namespace halftone::detail
