// The two 8-bit floating formats, and the record that scales a tensor into one. Every device rounds to nearest even and
// saturates, so they store the same bits.
#pragma once

#include "core/kernels/elements.h"

namespace halftone::detail {

/// E4M3 has no infinity, and reaches from 2^-9 to 448. E5M2 is the upper byte of an FP16.
enum class Fp8Format : std::uint8_t { E4M3, E5M2 };

HT_PORTABLE constexpr float largest_of(Fp8Format format) { return format == Fp8Format::E4M3 ? 448 : 57344; }
HT_PORTABLE constexpr float smallest_of(Fp8Format format) { return format == Fp8Format::E4M3 ? 0x1p-9F : 0x1p-16F; }

/// Eight codes.
struct alignas(8) Fp8Pack {
  std::uint32_t word[2];
};

/// `source` must be aligned to 8 bytes, and likewise `target`.
HT_PORTABLE Fp8Pack load_codes(const std::uint8_t* source) {
#ifdef __CUDA_ARCH__
  const uint2 bits = *reinterpret_cast<const uint2*>(source);
  return {{bits.x, bits.y}};
#else
  Fp8Pack codes;
  memcpy(&codes, source, sizeof(codes));
  return codes;
#endif
}
HT_PORTABLE void store_codes(std::uint8_t* target, const Fp8Pack& codes) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<uint2*>(target) = {codes.word[0], codes.word[1]};
#else
  memcpy(target, &codes, sizeof(codes));
#endif
}

/// Four NaNs of either format.
constexpr std::uint32_t kFp8Nans = 0x7F7F7F7F;

template <Fp8Format kFormat>
HT_PORTABLE std::uint32_t encode(float value) {
  constexpr int kDropped = kFormat == Fp8Format::E4M3 ? 20 : 21;
  constexpr std::uint32_t kBias = kFormat == Fp8Format::E4M3 ? 7 : 15;
  // Floats from here up are as far apart as the subnormal codes, so adding it does the rounding.
  constexpr float kRounder = smallest_of(kFormat) * 0x1p23F;
  if (is_nan(value)) return kFp8Nans & 0xFF;
  const float absolute = lesser(fabsf(value), largest_of(kFormat));
  const auto bits = same_bits<std::uint32_t>(absolute);
  const std::uint32_t magnitude =
      bits < (128 - kBias) << 23
          ? same_bits<std::uint32_t>(absolute + kRounder) - same_bits<std::uint32_t>(kRounder)
          : (bits - ((127 - kBias) << 23) + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  return (same_bits<std::uint32_t>(value) >> 24 & 0x80) | magnitude;
}

template <Fp8Format kFormat>
HT_PORTABLE float decode(std::uint32_t code) {
  if constexpr (kFormat == Fp8Format::E5M2) return to_float(Float16{static_cast<std::uint16_t>(code << 8)});
  if ((code & 0x7F) == 0x7F) return NAN;
  return 256 * to_float(Float16{static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7)});
}

/// Four codes, the first in the low bits.
template <Fp8Format kFormat>
HT_PORTABLE std::uint32_t encode_four(const float* values) {
#if __CUDA_ARCH__ >= 890
  std::uint32_t word = 0;
#define HT_ENCODE_FOUR(type)                                                                        \
  asm("{\n.reg .b16 low, high;\ncvt.rn.satfinite." type ".f32 low, %2, %1;\ncvt.rn.satfinite." type \
      ".f32 high, %4, %3;\nmov.b32 %0, {low, high};\n}"                                             \
      : "=r"(word)                                                                                  \
      : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]))
  if constexpr (kFormat == Fp8Format::E4M3) {
    HT_ENCODE_FOUR("e4m3x2");
  } else {
    HT_ENCODE_FOUR("e5m2x2");
  }
#undef HT_ENCODE_FOUR
  return word;
#else
  return encode<kFormat>(values[0]) | encode<kFormat>(values[1]) << 8 | encode<kFormat>(values[2]) << 16 |
         encode<kFormat>(values[3]) << 24;
#endif
}

template <Fp8Format kFormat>
HT_PORTABLE Fp8Pack encode_pack(const float (&values)[kPack]) {
  return {{encode_four<kFormat>(values), encode_four<kFormat>(values + 4)}};
}

#if __CUDA_ARCH__ >= 890
/// Four E4M3 codes as two pairs of FP16, which holds them exactly.
__device__ __forceinline__ void widen_four(std::uint32_t word, std::uint32_t* pairs) {
  asm("{\n.reg .b16 low, high;\nmov.b32 {low, high}, %2;\ncvt.rn.f16x2.e4m3x2 %0, low;\ncvt.rn.f16x2.e4m3x2 %1, "
      "high;\n}"
      : "=r"(pairs[0]), "=r"(pairs[1])
      : "r"(word));
}
#endif

template <Fp8Format kFormat>
HT_PORTABLE void decode_pack(const Fp8Pack& pack, float (&values)[kPack]) {
#if __CUDA_ARCH__ >= 890
  if constexpr (kFormat == Fp8Format::E4M3) {
    Pack<Float16> halves;
    widen_four(pack.word[0], halves.word);
    widen_four(pack.word[1], halves.word + 2);
    unpack(halves, values);
  } else
#endif
  {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = decode<kFormat>(pack.word[i / 4] >> i % 4 * 8 & 0xFF);
  }
}

/// Stands for the maximum of a tensor of zeros, where 0 would mean that there was no tensor.
constexpr float kAmaxOfZeros = 1e-35F;

/// The smallest power of two by which `amax` can be divided to fit the format. Such a scale moves no mantissa, so a
/// tensor that is scaled back is exact in FP16. Zeros get 1, and so does what is not finite.
HT_PORTABLE float scale_for(float amax, Fp8Format format) {
  if (!(amax > 1e-25F) || !is_finite(amax)) return 1;
  const float ratio = lesser(greater(amax / largest_of(format), 0x1p-60F), 0x1p60F);
  return same_bits<float>((same_bits<std::uint32_t>(ratio) + 0x7FFFFF) & 0x7F800000);
}

/// Delayed scaling: a kernel quantises with the scale that earlier steps have found, and notes what it has seen.
struct Fp8Scale {
  float scale = 1;  ///< A value is its code times this.
  /// The largest magnitude since the last update of the weights, or 0 if nothing has been stored. Launches declare the
  /// record as read although they raise this, since a maximum depends neither on their order nor on repeats.
  float observed = 0;
  float amax = 0;        ///< A decaying maximum of those, for a gradient without the loss scale. 0 before the first.
  float saturation = 0;  ///< The share of recent steps in which `observed` did not fit.
};

/// The rows of a frame, an FP32 table [kFrameRows, channels]. In one, a value is centre + spread * code * scale. The
/// weight is that of the batches which it has been fitted to (see FinishNorm), and 0 before the first.
enum FrameRow : std::uint8_t { kFrameCentre, kFrameSpread, kFrameWeight, kFrameRows };

/// How a kernel's operand is quantised. With no scale it is not.
struct Fp8Coding {
  const Fp8Scale* scale = nullptr;
  const float* frame = nullptr;
  Fp8Format format = Fp8Format::E4M3;

  HT_PORTABLE explicit operator bool() const { return scale != nullptr; }
};

}  // namespace halftone::detail
