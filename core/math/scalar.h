// What the expressions of core/kernels/functions.h call. NVRTC compiles the files of this folder too, with their
// includes removed, so they may use only what core/fusion/device_library.cuh provides.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

// Each of these rounds its own result. A compiler may otherwise contract a product and a sum into one FMA, and two ops
// would give another result fused than they do apart.

template <class T>
HT_PORTABLE T unfused_sum(T a, T b) {
  return a + b;
}
template <class T>
HT_PORTABLE T unfused_product(T a, T b) {
  return a * b;
}
#ifdef __CUDA_ARCH__
HT_PORTABLE float unfused_sum(float a, float b) { return __fadd_rn(a, b); }
HT_PORTABLE float unfused_product(float a, float b) { return __fmul_rn(a, b); }
#endif

HT_PORTABLE int64_t multiply_add(int64_t a, int64_t b, int64_t c) { return a * b + c; }
HT_PORTABLE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }

// Unlike fmaxf and fminf, these keep NaN.

template <class T>
HT_PORTABLE T largest(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
HT_PORTABLE T smallest(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

HT_PORTABLE int64_t digit_of(int64_t a, int64_t shift, int64_t mask) { return a >> shift & mask; }
HT_PORTABLE float digit_of(float a, float /*shift*/, float /*mask*/) { return a; }

HT_PORTABLE float sigmoidf(float x) { return 1 / (1 + expf(-x)); }
HT_PORTABLE float normal_cdf(float x) { return 0.5F * erfcf(-0.70710678F * x); }

}  // namespace halftone::detail
