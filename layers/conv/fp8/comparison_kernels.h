// The sums of an Fp8Difference, in two stages and a fixed order.
#pragma once

#include "core/fp8/records.h"
#include "core/kernels/generic.h"

namespace halftone::detail {

/// A row is a chunk of one sample of dense, channels-last tensors. Its `effect` is not squared yet.
struct CompareChunks {
  static constexpr int64_t length = 8192;
  static constexpr bool kHasLongRows = true;

  int64_t count = 0;
  int64_t chunks = 0;  ///< Of a sample.
  int64_t sample_size = 0;
  int channels = 0;
  Input exact;
  Input from_fp8;  ///< May be null, and likewise the next.
  Input gradient;
  /// If set, the error and the signal are taken in this frame, and not in the coding's.
  const float* own_frame = nullptr;
  Fp8Coding coding;     ///< With a scale, the values that do not fit it are counted.
  bool rounds = false;  ///< `from_fp8` has yet to be rounded as storing it would.
  Fp8Difference* parts = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t part, Team team) const {
    const int64_t start = part / chunks * sample_size;
    const int64_t first = part % chunks * length;
    const float scale = coding ? coding.scale->scale : 0;
    Fp8Difference sum;
    for (int64_t index = start + first + team.lane(); index < start + lesser(first + length, sample_size);
         index += Team::kSize) {
      const auto [centre, spread] = place_in(coding.frame, index);
      const auto [own_centre, own_spread] = place_in(own_frame != nullptr ? own_frame : coding.frame, index);
      const float signal = (exact.get(index) - own_centre) / own_spread;
      const float value = (exact.get(index) - centre) / spread;
      const float other = from_fp8 ? (from_fp8.get(index) - centre) / spread : value;
      const float error = ((rounds ? with_e4m3_digits(other) : other) - value) * spread;
      const float size = fabsf(value);
      sum = sum + Fp8Difference{error / own_spread * (error / own_spread),
                                signal * signal,
                                gradient ? error * gradient.get(index) : 0,
                                coding && size > 0 ? 1.0F : 0.0F,
                                coding && size > largest_of(coding.format) * scale ? 1.0F : 0.0F,
                                size > 0 && size <= smallest_of(coding.format) / 2 * scale ? 1.0F : 0.0F};
    }
    sum = team.reduce(sum, Plus{});
    if (team.lane() == 0) parts[part] = sum;
  }

 private:
  struct Place {
    float centre = 0;
    float spread = 1;
  };
  HT_PORTABLE Place place_in(const float* frame, int64_t index) const {
    if (frame == nullptr) return {};
    return {frame[kFrameCentre * channels + index % channels], frame[kFrameSpread * channels + index % channels]};
  }
  HT_PORTABLE static float with_e4m3_digits(float value) {
    const auto bits = same_bits<std::uint32_t>(value);
    return same_bits<float>((bits + 0x7FFFF + (bits >> 20 & 1)) & 0xFFF00000);
  }
};

/// One row, whose `length` counts the samples. It adds to the total, since a step may call a layer several times.
struct AddChunks {
  static constexpr bool kHasFewRows = true;
  static constexpr bool kHasLongRows = true;

  int64_t count = 1;
  int64_t length = 0;
  int64_t chunks = 0;
  const Fp8Difference* parts = nullptr;
  Fp8Difference* total = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t /*row*/, Team team) const {
    Fp8Difference sum;
    for (int64_t sample = team.lane(); sample < length; sample += Team::kSize) {
      Fp8Difference own;
      for (int64_t chunk = 0; chunk < chunks; ++chunk) own = own + parts[sample * chunks + chunk];
      own.effect *= own.effect * static_cast<float>(length);
      sum = sum + own;
    }
    sum = team.reduce(sum, Plus{});
    if (team.lane() == 0) *total = *total + sum;
  }
};

}  // namespace halftone::detail
