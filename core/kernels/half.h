// FP16 and BF16 storage types. Both devices round to nearest even, so they store the same bits.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/base/portable.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace halftone::detail {

template <class To, class From>
HT_PORTABLE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

struct Float16 {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

/// Chooses between an FP16 and a BF16 instruction. Any third type fails to compile, and so cannot pass for BF16.
template <class T>
requires std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>
constexpr bool kIsFp16 = std::is_same_v<T, Float16>;

HT_PORTABLE float to_float(float value) { return value; }

HT_PORTABLE float to_float(BFloat16 value) { return same_bits<float>(std::uint32_t{value.bits} << 16); }

HT_PORTABLE float to_float(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const std::uint32_t sign = (value.bits & 0x8000U) << 16;
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude >= 0x7C00) return same_bits<float>(sign | 0x7F800000 | magnitude << 13);
  const float absolute = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                           : same_bits<float>((magnitude << 13) + ((127U - 15) << 23));
  return same_bits<float>(sign | same_bits<std::uint32_t>(absolute));
#endif
}

template <class T>
HT_PORTABLE T from_float(float value);

template <>
HT_PORTABLE float from_float<float>(float value) {
  return value;
}

template <>
HT_PORTABLE BFloat16 from_float<BFloat16>(float value) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  if (is_nan(value)) return {0x7FFF};
  const auto bits = same_bits<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
#endif
}

template <>
HT_PORTABLE Float16 from_float<Float16>(float value) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(value))};
#else
  if (is_nan(value)) return {0x7FFF};
  const float absolute = fabsf(value);
  const auto bits = same_bits<std::uint32_t>(absolute);
  std::uint32_t magnitude = 0x7C00;
  if (absolute < 0x1p-14F) {
    // Floats in [0.5, 1) are 2^-24 apart, as FP16's subnormals are, so this addition does the rounding.
    magnitude = same_bits<std::uint32_t>(absolute + 0.5F) - same_bits<std::uint32_t>(0.5F);
  } else if (absolute < 65520.0F) {
    magnitude = (bits - ((127U - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  }
  return {static_cast<std::uint16_t>((same_bits<std::uint32_t>(value) >> 16 & 0x8000) | magnitude)};
#endif
}

#ifdef __CUDACC__
/// Two values rounded to a half type, the first in the low bits.
template <class T>
__device__ __forceinline__ std::uint32_t pair_of(float first, float second) {
  return kIsFp16<T> ? same_bits<std::uint32_t>(__floats2half2_rn(first, second))
                    : same_bits<std::uint32_t>(__floats2bfloat162_rn(first, second));
}
#endif

/// `value` as it reads after being stored as a T.
template <class T>
HT_PORTABLE float rounded_to(float value) {
  return to_float(from_float<T>(value));
}

}  // namespace halftone::detail
