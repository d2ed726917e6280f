// Where ROIAlign samples a map. A bin's value is a sum over pixels with a weight along each axis, and forward and
// backward take those weights from here.
#pragma once

#include "layers/boxes/box.h"

namespace halftone::detail {

/// Both ends are included. It is empty if `last` is before `first`.
struct Span {
  int first;
  int last;
};

/// One side of a box, on a map of `pixels`. Samples are numbered along it, `per_bin` to a bin.
struct RoiAxis {
  /// More would not be told apart in FP32. Only a box a million times its bins' size has fewer than it asks for.
  static constexpr int kMostSamples = 1 << 22;

  float start = 0;
  float bin = 0;
  float step = 0;
  int per_bin = 0;
  int bins = 0;
  int pixels = 0;

  RoiAxis() = default;
  /// The ends are in the map's pixels.
  HT_PORTABLE RoiAxis(float from, float to, int bin_count, int pixel_count, int sampling_ratio, bool aligned)
      : start(from - (aligned ? 0.5F : 0)), bins(bin_count), pixels(pixel_count) {
    bin = (aligned ? to - 0.5F - start : greater(to - start, 1.0F)) / static_cast<float>(bins);
    per_bin = sampling_ratio > 0 ? sampling_ratio : within(ceilf(bin), 0, kMostSamples / bins);
    step = bin / static_cast<float>(greater(per_bin, 1));
  }

  /// A sample reads `low` and `high`. One that is more than a pixel outside the map has no weight.
  struct Taps {
    int low;
    int high;
    float low_weight;
    float high_weight;
  };

  HT_PORTABLE Taps taps(int in_bin, int sample) const {
    const float position = fmaf(static_cast<float>(sample) + 0.5F, step, fmaf(static_cast<float>(in_bin), bin, start));
    if (!(position >= -1 && position <= static_cast<float>(pixels))) return {0, 0, 0, 0};
    const float inside = lesser(greater(position, 0.0F), static_cast<float>(pixels - 1));
    const int low = static_cast<int>(inside);
    const float fraction = inside - static_cast<float>(low);
    return {low, lesser(low + 1, pixels - 1), 1 - fraction, fraction};
  }

  /// The samples that can read these pixels, and perhaps a few more. That bounds the work for a box of any size.
  HT_PORTABLE Span samples_near(const Span& read) const {
    const int last = bins * per_bin - 1;
    // Rounding could move a sample by several of such steps. They may also be 0 or negative.
    constexpr float kSmallestStep = 0x1p-8F;
    if (step < kSmallestStep) return {0, last};
    const float to_sample = 1 / step;
    return {within((static_cast<float>(read.first - 1) - start) * to_sample - 1, 0, last + 1),
            within((static_cast<float>(read.last + 1) - start) * to_sample + 1, 0, last + 1) - 1};
  }

  /// That part of `samples`, numbered from the bin's first.
  HT_PORTABLE Span in_bin(int which, const Span& samples) const {
    return {greater(samples.first - which * per_bin, 0), lesser(samples.last - which * per_bin, per_bin - 1)};
  }

  HT_PORTABLE Span bins_of(const Span& samples) const {
    return samples.last < samples.first ? Span{0, -1} : Span{samples.first / per_bin, samples.last / per_bin};
  }

  /// Summed over the bin's samples, of which `near` has all that matter.
  HT_PORTABLE float weight_of(int pixel, int which, const Span& near) const {
    const Span own = in_bin(which, near);
    float weight = 0;
    for (int sample = own.first; sample <= own.last; ++sample) {
      const Taps read = taps(which, sample);
      weight += (read.low == pixel ? read.low_weight : 0) + (read.high == pixel ? read.high_weight : 0);
    }
    return weight;
  }

  /// The pixels that any sample can read, and perhaps a few more.
  HT_PORTABLE Span reach() const {
    const float end = start + bin * static_cast<float>(bins);
    return {within(lesser(start, end) - 1, 0, pixels), within(greater(start, end) + 2, 0, pixels - 1)};
  }

  /// Rounded down.
  HT_PORTABLE static int within(float value, int lowest, int highest) {
    return value > static_cast<float>(lowest) ? static_cast<int>(lesser(value, static_cast<float>(highest))) : lowest;
  }
};

struct Roi {
  int image = -1;  ///< Negative for padding, which has no samples.
  int level = 0;
  RoiAxis y;
  RoiAxis x;

  /// What a bin's sum is multiplied by.
  HT_PORTABLE float share() const {
    return 1 / greater(static_cast<float>(y.per_bin) * static_cast<float>(x.per_bin), 1.0F);
  }

  /// Calls add(row, column, weight) for the bin's pixels, some of them several times.
  template <class Add>
  HT_PORTABLE void visit_bin(int bin_y, int bin_x, const Add& add) const {
    const Span rows = y.in_bin(bin_y, y.samples_near({0, y.pixels - 1}));
    const Span columns = x.in_bin(bin_x, x.samples_near({0, x.pixels - 1}));
    for (int row = rows.first; row <= rows.last; ++row) {
      const RoiAxis::Taps down = y.taps(bin_y, row);
      for (int column = columns.first; column <= columns.last; ++column) {
        const RoiAxis::Taps across = x.taps(bin_x, column);
        if (down.low_weight == 0 || across.low_weight == 0) continue;
        add(down.low, across.low, down.low_weight * across.low_weight);
        add(down.low, across.high, down.low_weight * across.high_weight);
        add(down.high, across.low, down.high_weight * across.low_weight);
        add(down.high, across.high, down.high_weight * across.high_weight);
      }
    }
  }
};

}  // namespace halftone::detail
