// Layer norm over dense [rows, length]. A team (see generic.h) takes a row, and its threads take the packs in turn.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/generic.h"

namespace halftone::detail {

struct RowStatistics {
  float mean;
  float inverse_deviation;

  HT_PORTABLE float normalised(float value) const { return (value - mean) * inverse_deviation; }
};

struct LayerShape {
  static constexpr bool kHasLongRows = true;
  int64_t count = 0;
  int64_t length = 0;
  Input input;
  Input weight;

  HT_PORTABLE int elements_at(int64_t first) const { return static_cast<int>(lesser<int64_t>(kPack, length - first)); }

  /// Loads one pack of a row. Elements past the row's end become 0.
  HT_PORTABLE void get(const Input& rows, int64_t index, int64_t first, float (&values)[kPack]) const {
    rows.get_floats(index * length + first, elements_at(first), values);
  }
  HT_PORTABLE void apply_weight(int64_t first, float (&values)[kPack]) const {
    if (!weight) return;
    float factors[kPack];
    get(weight, 0, first, factors);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] *= factors[i];
  }
};

struct NormaliseRows : LayerShape {
  float eps = 0;
  Input bias;
  Output output;
  RowStatistics* statistics = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    // Both sums are of differences, so an offset that all values share costs no digits.
    const float pivot = input.get(index * length);
    const float mean = pivot + mean_power<1>(index, pivot, team);
    const RowStatistics own{mean, 1 / sqrtf(mean_power<2>(index, mean, team) + eps)};
    if (team.lane() == 0) statistics[index] = own;
    for (int64_t first = team.lane() * kPack; first < length; first += Team::kSize * kPack) {
      float values[kPack];
      float shifts[kPack] = {};
      get(input, index, first, values);
      if (bias) get(bias, 0, first, shifts);
      HT_UNROLL
      for (float& value : values) value = own.normalised(value);
      apply_weight(first, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] += shifts[i];
      output.set_pack(index * length + first, 1, elements_at(first), values);
    }
  }

  /// The mean of (value - centre)^kPower.
  template <int kPower, class Team>
  HT_PORTABLE float mean_power(int64_t index, float centre, Team team) const {
    float total = 0;
    for (int64_t first = team.lane() * kPack; first < length; first += Team::kSize * kPack) {
      float values[kPack];
      get(input, index, first, values);
      float sum = 0;
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float difference = i < elements_at(first) ? values[i] - centre : 0;
        sum += kPower == 1 ? difference : difference * difference;
      }
      total += sum;
    }
    return team.reduce(total, Plus{}) / static_cast<float>(length);
  }
};

struct LayerInputGradient : LayerShape {
  const RowStatistics* statistics = nullptr;
  Input grad;
  Output input_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const RowStatistics own = statistics[index];
    float values[kPack];
    float grads[kPack];
    float plain = 0;
    float weighted = 0;
    for (int64_t first = team.lane() * kPack; first < length; first += Team::kSize * kPack) {
      load(index, first, own, values, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        plain += grads[i];
        weighted += grads[i] * values[i];
      }
    }
    plain = team.reduce(plain, Plus{}) / static_cast<float>(length);
    weighted = team.reduce(weighted, Plus{}) / static_cast<float>(length);
    for (int64_t first = team.lane() * kPack; first < length; first += Team::kSize * kPack) {
      load(index, first, own, values, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = own.inverse_deviation * (grads[i] - plain - values[i] * weighted);
      input_grad.set_pack(index * length + first, 1, elements_at(first), grads);
    }
  }

  /// The normalised values, and their gradients.
  HT_PORTABLE void load(int64_t index, int64_t first, RowStatistics own, float (&values)[kPack],
                        float (&grads)[kPack]) const {
    get(input, index, first, values);
    get(grad, index, first, grads);
    apply_weight(first, grads);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = i < elements_at(first) ? own.normalised(values[i]) : 0;
  }
};

/// An element is a pack of columns in a part of the rows.
struct LayerParameterSums : LayerShape {
  static constexpr int64_t kRowsPerPart = 32;

  int64_t rows = 0;
  const RowStatistics* statistics = nullptr;
  Input grad;
  Output partials;  ///< [parts, 2, length]: for the weight, then for the bias.

  HT_PORTABLE void operator()(int64_t element) const {
    const int64_t packs = ceil_div<int64_t>(length, kPack);
    const int64_t part = element / packs;
    const int64_t first = element % packs * kPack;
    float weighted[kPack] = {};
    float plain[kPack] = {};
    for (int64_t index = part * kRowsPerPart; index < lesser((part + 1) * kRowsPerPart, rows); ++index) {
      const RowStatistics own = statistics[index];
      float values[kPack];
      float grads[kPack];
      get(input, index, first, values);
      get(grad, index, first, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        weighted[i] += grads[i] * own.normalised(values[i]);
        plain[i] += grads[i];
      }
    }
    partials.set_pack(2 * part * length + first, 1, elements_at(first), weighted);
    partials.set_pack((2 * part + 1) * length + first, 1, elements_at(first), plain);
  }
};

}  // namespace halftone::detail
