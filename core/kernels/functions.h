// The elementwise functions of the basic ops, chosen at run time. The transcendental ones have a kernel of their own,
// because their code would raise the register count of every cheap launch.
#pragma once

#include "core/kernels/elementwise.h"
#include "core/kernels/generic.h"

namespace halftone::detail {

/// Those named ...Grad take the output's gradient first.
enum class Arithmetic : std::uint8_t {
  Copy,
  Add,
  Sub,
  Mul,
  Maximum,
  Minimum,
  Clamp,
  Where,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  And,
  Or,
  IsFinite,
  Neg,
  Abs,
  AbsGrad,
  MaximumGrad,  ///< The gradient a where b > c, and half of it where they are equal.
  Sign,
  Digit,  ///< (a >> b) & c, for integers.
};

enum class Transcendental : std::uint8_t {
  Div,
  DivisorGrad,
  Pow,
  PowBaseGrad,
  PowExponentGrad,
  Exp,
  Log,
  Sqrt,
  Rsqrt,
  Sin,
  Cos,
  SqrtGrad,   ///< From the output.
  RsqrtGrad,  ///< From the output.
  SinGrad,
  CosGrad,
  Floor,
  Ceil,
  Round,
  Erf,
  ErfGrad,
  Log1p,
  Log1pGrad,
  Expm1,
  Expm1Grad,
  Reconcile,  ///< The master a where it rounds to the half b, and otherwise b. c says whether b is BF16.
};

// Keeps the switch outside the loop over the pack.
#define HT_EACH(label, expression)                          \
  case label:                                               \
    HT_UNROLL                                               \
    for (int i = 0; i < kPack; ++i) {                       \
      [[maybe_unused]] const Value a = first[i];            \
      [[maybe_unused]] const Value b = second[i];           \
      [[maybe_unused]] const Value c = third[i];            \
      first[i] = static_cast<Value>(expression); /*NOLINT*/ \
    }                                                       \
    break

template <class Number>
struct ArithmeticFunction {
  using Value = Number;
  Arithmetic which = Arithmetic::Copy;

  HT_PORTABLE static Value smallest(Value a, Value b) { return a < b || is_nan(a) ? a : b; }
  HT_PORTABLE static Value digit(Value a, [[maybe_unused]] Value shift, [[maybe_unused]] Value mask) {
    if constexpr (std::is_integral_v<Value>) a = a >> shift & mask;
    return a;
  }

  HT_PORTABLE void operator()(Value (&first)[kPack], const Value (&second)[kPack], const Value (&third)[kPack]) const {
    switch (which) {
      HT_EACH(Arithmetic::Copy, a);
      HT_EACH(Arithmetic::Add, a + b);
      HT_EACH(Arithmetic::Sub, a - b);
      HT_EACH(Arithmetic::Mul, (a * b));
      HT_EACH(Arithmetic::Maximum, Largest{}(a, b));
      HT_EACH(Arithmetic::Minimum, smallest(a, b));
      HT_EACH(Arithmetic::Clamp, smallest(Largest{}(a, b), c));
      HT_EACH(Arithmetic::Where, a != 0 ? b : c);
      HT_EACH(Arithmetic::Equal, a == b);
      HT_EACH(Arithmetic::NotEqual, a != b);
      HT_EACH(Arithmetic::Less, a < b);
      HT_EACH(Arithmetic::LessEqual, a <= b);
      HT_EACH(Arithmetic::And, a != 0 && b != 0);
      HT_EACH(Arithmetic::Or, a != 0 || b != 0);
      HT_EACH(Arithmetic::IsFinite, is_finite(static_cast<float>(a)));
      HT_EACH(Arithmetic::Neg, -a);
      HT_EACH(Arithmetic::Abs, a <= 0 ? 0 - a : a);
      HT_EACH(Arithmetic::AbsGrad, b == 0 ? 0 : (b < 0 ? -a : a));
      HT_EACH(Arithmetic::MaximumGrad, b == c ? a / 2 : (b < c ? 0 : a));
      HT_EACH(Arithmetic::Sign, (a > 0) - (a < 0));
      HT_EACH(Arithmetic::Digit, digit(a, b, c));
    }
  }
};

struct TranscendentalFunction {
  using Value = float;
  Transcendental which = Transcendental::Div;

  HT_PORTABLE void operator()(Value (&first)[kPack], const Value (&second)[kPack], const Value (&third)[kPack]) const {
    switch (which) {
      HT_EACH(Transcendental::Div, a / b);
      HT_EACH(Transcendental::DivisorGrad, -a * (b / c) / c);
      HT_EACH(Transcendental::Pow, b == 2 ? a * a : powf(a, b));
      HT_EACH(Transcendental::PowBaseGrad, c == 0 ? 0 : a * c * (c == 2 ? b : powf(b, c - 1)));
      HT_EACH(Transcendental::PowExponentGrad, b == 0 && c >= 0 ? 0 : a * powf(b, c) * logf(b));
      HT_EACH(Transcendental::Exp, expf(a));
      HT_EACH(Transcendental::Log, logf(a));
      HT_EACH(Transcendental::Sqrt, sqrtf(a));
      HT_EACH(Transcendental::Rsqrt, 1 / sqrtf(a));
      HT_EACH(Transcendental::Sin, sinf(a));
      HT_EACH(Transcendental::Cos, cosf(a));
      HT_EACH(Transcendental::SqrtGrad, a / (2 * b));
      HT_EACH(Transcendental::RsqrtGrad, -0.5F * a * b * b * b);
      HT_EACH(Transcendental::SinGrad, (a * cosf(b)));
      HT_EACH(Transcendental::CosGrad, -a * sinf(b));
      HT_EACH(Transcendental::Floor, floorf(a));
      HT_EACH(Transcendental::Ceil, ceilf(a));
      HT_EACH(Transcendental::Round, rintf(a));
      HT_EACH(Transcendental::Erf, erff(a));
      HT_EACH(Transcendental::ErfGrad, a * 1.12837917F * expf(-b * b));
      HT_EACH(Transcendental::Log1p, log1pf(a));
      HT_EACH(Transcendental::Log1pGrad, a / (1 + b));
      HT_EACH(Transcendental::Expm1, expm1f(a));
      HT_EACH(Transcendental::Expm1Grad, (a * expf(b)));
      HT_EACH(Transcendental::Reconcile, rounded_to(c != 0 ? DType::BFloat16 : DType::Float16, a) == b ? a : b);
    }
  }
};

#undef HT_EACH

}  // namespace halftone::detail
