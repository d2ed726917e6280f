// Resampling N, H, W, C along its two axes. One index is a pack of channels of one pixel. Backward gathers in FP32 from
// the outputs that read its pixel, so it needs no atomics.
#pragma once

#include "core/kernels/elements.h"

namespace halftone::detail {

enum class AxisMap : std::uint8_t { Nearest, Linear, Replicate, Reflect };

/// Output o lies at o * scale + shift in the input.
struct ResizeAxis {
  int input = 0;
  int output = 0;
  AxisMap map = AxisMap::Nearest;
  float scale = 1;
  float shift = 0;

  static ResizeAxis unchanged(int size) { return {size, size}; }

  struct Taps {
    int first;
    int second;
    float share;  ///< Of the second.

    HT_PORTABLE float weight_of(int position) const {
      return (first == position ? 1 - share : 0) + (second == position ? share : 0);
    }
  };
  struct Range {
    int begin;
    int end;
  };

  HT_PORTABLE Taps taps(int position) const {
    float place = fmaf(static_cast<float>(position), scale, shift);
    switch (map) {
      case AxisMap::Reflect:
        place = static_cast<float>(input - 1) - fabsf(static_cast<float>(input - 1) - fabsf(place));
        break;
      case AxisMap::Nearest:  // These three are monotonic, which covering() and bypass_resampling() rely on.
      case AxisMap::Linear:
      case AxisMap::Replicate: break;
    }
    place = greater(place, 0.0F);
    const int first = lesser(static_cast<int>(place), input - 1);
    if (map != AxisMap::Linear || first == input - 1) return {first, first, 0};
    return {first, first + 1, place - static_cast<float>(first)};
  }

  /// The outputs that read an input position, and with Reflect some that do not.
  HT_PORTABLE Range covering(int position) const {
    if (map == AxisMap::Reflect) {
      const int own = position - static_cast<int>(shift);
      const int before = own - 2 * position;
      const int after = own + 2 * (input - 1 - position);
      return {before >= 0 ? before : greater(own, 0), after < output ? after + 1 : lesser(own + 1, output)};
    }
    // The taps rise with the output's position, so the range is found by walking out from an estimate.
    const float guess = scale > 0 ? (static_cast<float>(position) - shift) / scale : 0;
    Range range{static_cast<int>(lesser(greater(guess, 0.0F), static_cast<float>(output))), 0};
    range.end = range.begin;
    while (range.begin > 0 && taps(range.begin - 1).second >= position) --range.begin;
    while (range.end < output && taps(range.end).first <= position) ++range.end;
    return range;
  }
};

struct ResizeShape {
  int64_t count = 0;
  ResizeAxis height;
  ResizeAxis width;
  int channels = 0;

  struct Place {
    int64_t image;
    int y;
    int x;
    int first;  ///< Channel.
    int64_t pixel;
  };

  HT_PORTABLE int packs() const { return ceil_div(channels, kPack); }
  HT_PORTABLE Place place(int64_t index, int rows, int columns, int packs_per_pixel) const {
    // 32-bit division is several times cheaper on a GPU.
    return count <= INT32_MAX ? divide<unsigned>(index, rows, columns, packs_per_pixel)
                              : divide<int64_t>(index, rows, columns, packs_per_pixel);
  }

 private:
  template <class Integer>
  HT_PORTABLE static Place divide(int64_t index, Integer rows, Integer columns, Integer packs) {
    const auto whole = static_cast<Integer>(index);
    const Integer pixel = whole / packs;
    const Integer line = pixel / columns;
    const Integer image = line / rows;
    return {image, static_cast<int>(line - image * rows), static_cast<int>(pixel - line * columns),
            static_cast<int>(whole - pixel * packs) * kPack, pixel};
  }
};

/// `load(position, values)` reads a tap. A tap of weight 0 is not read, so that nearest copies even an infinity.
template <class Load>
HT_PORTABLE void blend(const ResizeAxis::Taps& taps, float (&values)[kPack], const Load& load) {
  load(taps.first, values);
  if (taps.share == 0) return;
  float second[kPack];
  load(taps.second, second);
  HT_UNROLL
  for (int i = 0; i < kPack; ++i) values[i] = (1 - taps.share) * values[i] + taps.share * second[i];
}

struct Resize : ResizeShape {
  InputRows input;
  OutputRows output;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, height.output, width.output, packs());
    const int elements = lesser(kPack, channels - at.first);
    const ResizeAxis::Taps across = width.taps(at.x);
    float values[kPack];
    blend(height.taps(at.y), values, [&](int y, float(&line)[kPack]) {
      blend(across, line, [&](int x, float(&pixel)[kPack]) {
        input.get_floats(((at.image * height.input + y) * width.input + x) * input.pitch + at.first, elements, pixel);
      });
    });
    output.set_pack(at.pixel * output.pitch + at.first, 1, elements, values);
  }
};

struct ResizeBackward : ResizeShape {
  InputRows grad;
  OutputRows input_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, height.input, width.input, packs());
    const int elements = lesser(kPack, channels - at.first);
    const ResizeAxis::Range ys = height.covering(at.y);
    const ResizeAxis::Range xs = width.covering(at.x);
    float sums[kPack] = {};
    for (int y = ys.begin; y < ys.end; ++y) {
      const float down = height.taps(y).weight_of(at.y);
      for (int x = xs.begin; x < xs.end; ++x) {
        const float weight = down * width.taps(x).weight_of(at.x);
        if (weight == 0) continue;
        float values[kPack];
        grad.get_floats(((at.image * height.output + y) * width.output + x) * grad.pitch + at.first, elements, values);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) sums[i] += weight * values[i];
      }
    }
    input_grad.set_pack(at.pixel * input_grad.pitch + at.first, 1, elements, sums);
  }
};

}  // namespace halftone::detail
