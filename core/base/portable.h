// What code that compiles for both the host and the GPU needs.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define HT_PORTABLE __host__ __device__ __forceinline__
#else
#define HT_PORTABLE inline __attribute__((always_inline))
#endif

// Arrays indexed by an unrolled loop stay in registers on the GPU. Host compilers vectorise the rolled loop better.
#ifdef __CUDA_ARCH__
#define HT_UNROLL _Pragma("unroll")
#define HT_UNROLL_SOME _Pragma("unroll 4")
#define HT_ROLLED _Pragma("unroll 1")
#else
#define HT_ROLLED
#define HT_UNROLL
#define HT_UNROLL_SOME
#endif

// Lets a kernel point into its arguments without copying them. Pascal has to copy.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define HT_GRID_CONSTANT
#else
#define HT_GRID_CONSTANT __grid_constant__
#endif

struct CUstream_st;

namespace halftone::detail {

using std::int64_t;

/// cudaStream_t, without CUDA's headers.
using GpuStream = CUstream_st*;

/// What the kernels that run on this card were compiled for: 80 for sm_80. It may be less than the card can do. Only
/// a CUDA build defines this.
int compiled_capability();

template <class T>
HT_PORTABLE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
HT_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HT_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
HT_PORTABLE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

HT_PORTABLE bool is_finite(float value) { return fabsf(value) < INFINITY; }

}  // namespace halftone::detail
