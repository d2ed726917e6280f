// GELU and SiLU are x * gate(x). These approximate gates are short enough to keep a 16-bit kernel memory-bound.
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

/// The normal distribution, to 1e-7: formula 26.2.17 of Abramowitz and Stegun.
HT_PORTABLE Gate normal_gate(float x) {
  const float density = 0.39894228F * quick_power_of_two(-0.5F * kLog2OfE * x * x);
  const float t = quick_reciprocal(fmaf(0.2316419F, fabsf(x), 1));
  const float series =
      fmaf(fmaf(fmaf(fmaf(1.330274429F, t, -1.821255978F), t, 1.781477937F), t, -0.356563782F), t, 0.319381530F);
  const float tail = density * t * series;
  return {x < 0 ? tail : 1 - tail, density};
}

}  // namespace halftone::detail
