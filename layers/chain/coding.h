// How a thread of a chain's pass converts the packs of one operand, which under FP8 may hold codes
// (core/kernels/fp8.h).
#pragma once

#include <atomic>

#include "core/kernels/fp8.h"

namespace halftone::detail {

/// Which of a kernel's operands hold codes.
enum class Codes : std::uint8_t {
  None,
  All,    ///< In E4M3, but for a source's gradient, which is E5M2. An epilogue still gets its leading input as FP16.
  Mixed,  ///< Those that have a coding. A pack of codes is then carried in the first half of an FP16 pack.
};

/// A gain and an offset for each channel of a pack, or without kFramed one gain for all.
template <bool kFramed>
struct Affine {
  float gain[kFramed ? kPack : 1];
  float offset[kFramed ? kPack : 1] = {};

  /// From codes to values.
  HT_PORTABLE Affine(const Fp8Coding& coding, int channels, int first) {
    const float scale = coding ? coding.scale->scale : 1;
    HT_UNROLL
    for (float& each : gain) each = scale;
    if constexpr (kFramed) {
      if (coding.frame == nullptr) return;
      unpack(load_pack(coding.frame + kFrameCentre * channels + first), offset);
      unpack(load_pack(coding.frame + kFrameSpread * channels + first), gain);
      HT_UNROLL
      for (float& each : gain) each *= scale;
    }
  }

  HT_PORTABLE void invert() {
    HT_UNROLL
    for (int i = 0; i < (kFramed ? kPack : 1); ++i) {
      gain[i] = 1 / gain[i];
      offset[i] *= -gain[i];
    }
  }
  /// Turns `x * slope + constant` into the same function of what this takes.
  HT_PORTABLE void fold_into(float (&slope)[kPack], float (&constant)[kPack]) const {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      constant[i] = fmaf(offset[i], slope[i], constant[i]);
      slope[i] *= gain[i];
    }
  }
  HT_PORTABLE float operator()(int i, float value) const {
    if constexpr (kFramed) return fmaf(value, gain[i], offset[i]);
    return value * gain[0];
  }
};

template <Codes kCodes, bool kFramed = false>
struct Reader {
  Fp8Coding coding;
  Affine<kFramed> to_value;

  HT_PORTABLE Reader(const Fp8Coding& given, int channels, int first)
      : coding(given), to_value(given, channels, first) {}

  /// Without `to_value`.
  HT_PORTABLE static void decode(const Fp8Pack& codes, float (&values)[kPack]) {
    decode_pack<Fp8Format::E4M3>(codes, values);
  }
  HT_PORTABLE void decode(const Pack<Float16>& pack, float (&values)[kPack]) const {
    if (kCodes == Codes::All || !coding) {
      detail::unpack(pack, values);
    } else if (coding.format == Fp8Format::E4M3) {
      decode_pack<Fp8Format::E4M3>({{pack.word[0], pack.word[1]}}, values);
    } else {
      decode_pack<Fp8Format::E5M2>({{pack.word[0], pack.word[1]}}, values);
    }
  }

  template <class Raw>
  HT_PORTABLE void unpack(const Raw& raw, float (&values)[kPack]) const {
    decode(raw, values);
    if constexpr (kCodes == Codes::Mixed || std::is_same_v<Raw, Fp8Pack>) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = to_value(i, values[i]);
    }
  }
};

template <bool kFramed>
struct Reader<Codes::None, kFramed> {
  HT_PORTABLE Reader(const Fp8Coding& /*coding*/, int /*channels*/, int /*first*/) {}
  template <class T>
  HT_PORTABLE static void unpack(const Pack<T>& pack, float (&values)[kPack]) {
    detail::unpack(pack, values);
  }
};

/// kFormat is the one that the operand has under Codes::All.
template <Codes kCodes, Fp8Format kFormat = Fp8Format::E4M3, bool kFramed = false>
class Writer {
 public:
  HT_PORTABLE Writer(const Fp8Coding& coding, int channels, int first)
      : coding_(coding), to_code_(coding, channels, first) {
    to_code_.invert();
  }

  /// `index` counts elements, and `steps` is the thread's ChainSteps.
  template <class Steps>
  HT_PORTABLE void store(const Steps& steps, const Output& output, int64_t index, const float (&values)[kPack]) {
    if constexpr (kCodes == Codes::Mixed) {
      if (!coding_) return store_pack(output.as<Float16>() + index, values);
    }
    float scaled[kPack];
    float amax = 0;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      scaled[i] = to_code_(i, values[i]);
      amax = fmaxf(amax, fabsf(scaled[i]));
    }
    Fp8Pack codes = (kCodes == Codes::All ? kFormat : coding_.format) == Fp8Format::E4M3
                        ? encode_pack<Fp8Format::E4M3>(scaled)
                        : encode_pack<Fp8Format::E5M2>(scaled);
    // Saturation would hide an overflow from the loss scaler.
    if (amax == INFINITY) codes = {{kFp8Nans, kFp8Nans}};
    amax_ = fmaxf(amax_, steps.is_live ? amax : 0);
    steps.store_codes(output.as<std::uint8_t>() + index, codes);
  }

  /// Raises Fp8Scale::observed. Floats that are not negative compare as their bits do.
  HT_PORTABLE void finish() const {
    if (!coding_) return;
    auto* observed = const_cast<float*>(&coding_.scale->observed);
    const float amax = fmaxf(amax_ * coding_.scale->scale, kAmaxOfZeros);
#if __CUDA_ARCH__ >= 800
    const unsigned lanes = __activemask();
    const unsigned bits = __reduce_max_sync(lanes, __float_as_uint(amax));
    if (threadIdx.x % 32 == __ffs(lanes) - 1) atomicMax(reinterpret_cast<unsigned*>(observed), bits);
#elif defined(__CUDA_ARCH__)
    atomicMax(reinterpret_cast<unsigned*>(observed), __float_as_uint(amax));
#else
    const std::atomic_ref shared(*observed);
    for (float seen = shared.load(); seen < amax && !shared.compare_exchange_weak(seen, amax);) {
    }
#endif
  }

 private:
  Fp8Coding coding_;
  Affine<kFramed> to_code_;
  float amax_ = 0;
};

template <Fp8Format kFormat, bool kFramed>
class Writer<Codes::None, kFormat, kFramed> {
 public:
  HT_PORTABLE Writer(const Fp8Coding& /*coding*/, int /*channels*/, int /*first*/) {}
  template <class Steps>
  HT_PORTABLE static void store(const Steps& steps, const Output& output, int64_t index, const float (&values)[kPack]) {
    steps.store_at(output, index, values);
  }
  HT_PORTABLE static void finish() {}
};

}  // namespace halftone::detail
