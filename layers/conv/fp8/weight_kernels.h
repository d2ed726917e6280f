// Weights as FP8 codes. A GEMM's rows of weights each have a scale of their own, which it applies to its result. So the
// data gradient's transposed copy is scaled by input channel. Scales are powers of two, and the copies differ only in
// the weights that are too small to matter.
#pragma once

#include "core/kernels/fp8.h"
#include "core/kernels/generic.h"
#include "core/kernels/tensor_list.h"

namespace halftone::detail {

/// A weight that is not finite spoils its whole row, where saturating would hide it.
HT_PORTABLE float scale_of_weights(float amax) { return is_finite(amax) ? scale_for(amax, Fp8Format::E4M3) : NAN; }

/// A row is a filter, and `length` counts its packs.
struct QuantizeFilters {
  int64_t count = 0;
  int64_t length = 0;
  const Float16* weight = nullptr;
  std::uint8_t* codes = nullptr;
  float* scales = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t filter, Team team) const {
    float values[kPack];
    float amax = 0;
    HT_UNROLL_SOME
    for (int64_t pack = filter * length + team.lane(); pack < (filter + 1) * length; pack += Team::kSize) {
      unpack(load_pack(weight + pack * kPack), values);
      HT_UNROLL
      for (const float value : values) amax = Largest{}(amax, fabsf(value));
    }
    const float scale = scale_of_weights(team.reduce(amax, Largest{}));
    const float gain = 1 / scale;
    if (team.lane() == 0) scales[filter] = scale;
    HT_UNROLL_SOME
    for (int64_t pack = filter * length + team.lane(); pack < (filter + 1) * length; pack += Team::kSize) {
      unpack(load_pack(weight + pack * kPack), values);
      HT_UNROLL
      for (float& value : values) value *= gain;
      store_codes(codes + pack * kPack, encode_pack<Fp8Format::E4M3>(values));
    }
  }
};

/// Writes [channels, taps, filters]. A row is a pack of channels, and `length` counts the taps of all filters.
struct QuantizeTransposedFilters {
  int64_t count = 0;
  int64_t length = 0;
  int taps = 0;
  const Float16* weight = nullptr;
  std::uint8_t* codes = nullptr;
  float* scales = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t pack, Team team) const {
    const auto load = [&](int64_t line, float(&values)[kPack]) {
      unpack(load_pack(weight + (line * count + pack) * kPack), values);
    };
    float gains[kPack] = {};
    HT_UNROLL_SOME
    for (int64_t line = team.lane(); line < length; line += Team::kSize) {
      float values[kPack];
      load(line, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) gains[i] = Largest{}(gains[i], fabsf(values[i]));
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const float scale = scale_of_weights(team.reduce(gains[i], Largest{}));
      if (team.lane() == 0) scales[pack * kPack + i] = scale;
      gains[i] = 1 / scale;
    }
    const int filters = static_cast<int>(length) / taps;
    for (int place = 4 * team.lane(); place < length; place += 4 * Team::kSize) {
      float values[4][kPack];
      HT_UNROLL
      for (int j = 0; j < 4; ++j) load((place % filters + j) * taps + place / filters, values[j]);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float four[] = {values[0][i] * gains[i], values[1][i] * gains[i], values[2][i] * gains[i],
                              values[3][i] * gains[i]};
        *reinterpret_cast<std::uint32_t*>(codes + (pack * kPack + i) * length + place) =
            encode_four<Fp8Format::E4M3>(four);
      }
    }
  }
};

/// Either of those for several layers. A filter gets a warp, and a pack of channels a block.
template <class Kernel>
struct QuantizeLayers : TensorList<Kernel> {
  static constexpr bool kHasLongRows = true;
  static constexpr int64_t length = std::is_same_v<Kernel, QuantizeFilters> ? 1024 : 4096;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const Kernel& layer = this->locate(index);
    layer.row(index, team);
  }
};

/// The way back from either copy. An element is a weight of [filters, taps, channels].
struct DequantizeFilters {
  int64_t count = 0;
  int taps = 0;
  int channels = 0;
  bool is_transposed = false;
  const std::uint8_t* codes = nullptr;
  const float* scales = nullptr;
  Output weight;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t channel = index % channels;
    const int64_t filter = index / channels / taps;
    const int64_t place = (channel * taps + index / channels % taps) * (count / channels / taps) + filter;
    weight.set(index, decode<Fp8Format::E4M3>(codes[is_transposed ? place : index]) *
                          scales[is_transposed ? channel : filter]);
  }
};

}  // namespace halftone::detail
