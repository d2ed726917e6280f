// A smooth activation is a gate that rises from 0 to 1, or x times one. These gates are exact enough for a half result,
// and short enough to keep a 16-bit kernel memory-bound.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

struct Gate {
  float value;
  float slope;

  HT_PORTABLE float derivative_of_product(float x) const { return fmaf(x, slope, value); }
};

HT_PORTABLE float quick_power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

HT_PORTABLE float quick_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

constexpr float kLog2OfE = 1.44269504F;

HT_PORTABLE Gate logistic_gate(float x) {
  const float value = quick_reciprocal(1 + quick_power_of_two(-kLog2OfE * x));
  return {value, value * (1 - value)};
}

/// tanh(x) from logistic(2 x), to 4e-5 of its value. Near 0 the difference would cancel.
HT_PORTABLE float tanh_from(float doubled_logistic, float x) {
  return fabsf(x) < 0.01F ? x : fmaf(2, doubled_logistic, -1);
}

/// To FP32's precision.
HT_PORTABLE Gate exact_logistic_gate(float x) {
  const float value = 1 / (1 + expf(-x));
  return {value, value * (1 - value)};
}

/// The gate of GELU's tanh form. (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel below zero.
template <bool kExact>
HT_PORTABLE Gate cubic_gate(float x) {
  constexpr float kLinear = 1.59576912F;
  const float bend = 0.0713548163F * x * x;
  const float twice_u = x * (kLinear + bend);
  const Gate inner = kExact ? exact_logistic_gate(twice_u) : logistic_gate(twice_u);
  return {inner.value, inner.slope * fmaf(3, bend, kLinear)};
}

/// Hardsigmoid. It keeps NaN.
HT_PORTABLE Gate hard_gate(float x) {
  constexpr float kSixth = 1.0F / 6;
  return {x <= -3 ? 0 : (x >= 3 ? 1 : (x + 3) * kSixth), fabsf(x) >= 3 ? 0 : kSixth};
}

/// The normal distribution. The polynomial is a minimax fit to the logarithm of its tail, so the error is relative:
/// under 1.5e-5 down to x = -5, and under 1.3e-6 in absolute terms everywhere. The value takes one special-function
/// instruction, of which a multiprocessor runs only an eighth as many as multiplications.
HT_PORTABLE Gate normal_gate(float x) {
  const float distance = fabsf(x);
  float power = fmaf(-1.55131602e-6F, distance, 5.63515023e-5F);
  power = fmaf(power, distance, -8.92979966e-4F);
  power = fmaf(power, distance, 8.37686379e-3F);
  power = fmaf(power, distance, -5.37287481e-2F);
  power = fmaf(power, distance, -0.45865804F);
  power = fmaf(power, distance, -1.15118778F);
  const float tail = quick_power_of_two(fmaf(power, distance, -1));
  constexpr float kLog2OfPeakDensity = -1.32574806F;
  return {x < 0 ? tail : 1 - tail, quick_power_of_two(fmaf(-0.5F * kLog2OfE * x, x, kLog2OfPeakDensity))};
}

}  // namespace halftone::detail
