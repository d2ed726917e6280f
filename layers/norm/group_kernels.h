// Group norm over dense [images, pixels, channels]. Forward and backward take three kernels each: threads sum 32 pixels
// for a pack of channels, a team merges each group's partial sums, and an elementwise pass applies the result.
#pragma once

#include "layers/chain/finish.h"

namespace halftone::detail {

struct GroupStatistics {
  float mean;
  float inverse_deviation;
};

struct GroupShape {
  int64_t count = 0;
  int64_t pixels = 0;
  int channels = 0;
  int group_size = 0;  ///< In channels.
  int64_t parts = 0;   ///< Partial sums are [images, channels, parts].
  Input input;
  Input weight;

  static constexpr int64_t kPixelsPerPart = 32;

  struct Place {
    int64_t image;
    int64_t position;  ///< A pixel or a part.
    int first;
    int elements;
  };

  HT_PORTABLE Place place(int64_t index, int64_t positions) const {
    const int packs = ceil_div(channels, kPack);
    const int first = static_cast<int>(index % packs) * kPack;
    return {index / packs / positions, index / packs % positions, first, lesser(kPack, channels - first)};
  }
  HT_PORTABLE int64_t offset(const Place& at, int64_t pixel) const {
    return (at.image * pixels + pixel) * channels + at.first;
  }
  /// The group of the pack's element i, among those of all images. Elements past the last channel get its group.
  HT_PORTABLE int64_t group_of(const Place& at, int i) const {
    return at.image * (channels / group_size) + lesser(at.first + i, channels - 1) / group_size;
  }
  HT_PORTABLE float weight_of(int channel) const { return weight ? weight.get(lesser(channel, channels - 1)) : 1; }
  HT_PORTABLE float group_elements() const { return static_cast<float>(pixels * group_size); }
};

struct GroupMoments : GroupShape {
  Moments* partials = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, parts);
    const int64_t begin = at.position * kPixelsPerPart;
    const int64_t end = lesser(begin + kPixelsPerPart, pixels);
    float pivot[kPack];
    float sums[kPack] = {};
    float squares[kPack] = {};
    input.get_floats(offset(at, begin), at.elements, pivot);
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      float values[kPack];
      input.get_floats(offset(at, pixel), at.elements, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        sums[i] += values[i] - pivot[i];
        squares[i] += (values[i] - pivot[i]) * (values[i] - pivot[i]);
      }
    }
    const auto rows = static_cast<float>(end - begin);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      if (i >= at.elements) continue;
      partials[(at.image * channels + at.first + i) * parts + at.position] = {rows, pivot[i] + sums[i] / rows,
                                                                              squares[i] - sums[i] * sums[i] / rows, 0};
    }
  }
};

/// A row is one group of one image.
struct FinishGroups : GroupShape {
  int64_t length = 0;
  float eps = 0;
  const Moments* partials = nullptr;
  GroupStatistics* statistics = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t group, Team team) const {
    const Moments whole = merge_parts(partials + group * length, length, group_elements(), team);
    if (team.lane() == 0) statistics[group] = {whole.mean, 1 / sqrtf(whole.squares / whole.count + eps)};
  }
};

struct NormaliseGroups : GroupShape {
  const GroupStatistics* statistics = nullptr;
  Input bias;
  Output output;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, pixels);
    float values[kPack];
    float shifts[kPack] = {};
    input.get_floats(offset(at, at.position), at.elements, values);
    if (bias) bias.get_floats(at.first, at.elements, shifts);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const GroupStatistics group = statistics[group_of(at, i)];
      values[i] = (values[i] - group.mean) * group.inverse_deviation * weight_of(at.first + i) + shifts[i];
    }
    output.set_pack(offset(at, at.position), 1, at.elements, values);
  }
};

/// Partial sums of the gradient (`plain`), and of the gradient times the normalised input (`weighted`).
struct GroupGradientSums : GroupShape {
  const GroupStatistics* statistics = nullptr;
  Input grad;
  GradientSums* partials = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, parts);
    GroupStatistics groups[kPack];
    GradientSums sums[kPack] = {};
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) groups[i] = statistics[group_of(at, i)];
    for (int64_t pixel = at.position * kPixelsPerPart; pixel < lesser((at.position + 1) * kPixelsPerPart, pixels);
         ++pixel) {
      float values[kPack];
      float grads[kPack];
      input.get_floats(offset(at, pixel), at.elements, values);
      grad.get_floats(offset(at, pixel), at.elements, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        sums[i].merge({grads[i], grads[i] * (values[i] - groups[i].mean) * groups[i].inverse_deviation});
      }
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      if (i < at.elements) partials[(at.image * channels + at.first + i) * parts + at.position] = sums[i];
    }
  }
};

/// A row is one group of one image. It gives the means of the two sums, with each channel's weight.
struct FinishGroupGradients : GroupShape {
  int64_t length = 0;
  const GradientSums* partials = nullptr;
  GradientSums* means = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t group, Team team) const {
    GradientSums total{};
    for (int64_t channel = group * group_size; channel < (group + 1) * group_size; ++channel) {
      const GradientSums sums = add_parts(partials + channel * parts, parts, team);
      const float factor = weight_of(static_cast<int>(channel % channels)) / group_elements();
      total.merge({factor * sums.plain, factor * sums.weighted});
    }
    if (team.lane() == 0) means[group] = total;
  }
};

struct GroupInputGradient : GroupShape {
  const GroupStatistics* statistics = nullptr;
  const GradientSums* means = nullptr;
  Input grad;
  Output input_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, pixels);
    float values[kPack];
    float grads[kPack];
    input.get_floats(offset(at, at.position), at.elements, values);
    grad.get_floats(offset(at, at.position), at.elements, grads);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const GroupStatistics group = statistics[group_of(at, i)];
      const GradientSums mean = means[group_of(at, i)];
      const float normalised = (values[i] - group.mean) * group.inverse_deviation;
      grads[i] =
          group.inverse_deviation * (grads[i] * weight_of(at.first + i) - mean.plain - normalised * mean.weighted);
    }
    input_grad.set_pack(offset(at, at.position), 1, at.elements, grads);
  }
};

}  // namespace halftone::detail
