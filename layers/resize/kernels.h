// Resampling N, H, W, C along its two axes. One index is a pack of channels of a few pixels of one column, which share
// most of what they read. Backward gathers in FP32 from the outputs that read its pixels, so it needs no atomics.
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

struct ResizeRows : ResizeShape {
  static constexpr int kMostRows = 4;
  int rows = 1;  ///< Of the result, for one index.
};

struct Resize : ResizeRows {
  InputRows input;
  OutputRows output;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, ceil_div(height.output, rows), width.output, packs());
    const int elements = lesser(kPack, channels - at.first);
    const ResizeAxis::Taps across = width.taps(at.x);
    // The last two rows of the input that were read, blended across.
    struct BlendedRow {
      int y = -1;
      float values[kPack] = {};
    } upper, lower;
    const auto load = [&](int y, BlendedRow& line) {
      line.y = y;
      blend(across, line.values, [&](int x, float(&pixel)[kPack]) {
        input.get_floats(((at.image * height.input + y) * width.input + x) * input.pitch + at.first, elements, pixel);
      });
    };
    HT_ROLLED
    for (int y = at.y * rows; y < lesser((at.y + 1) * rows, height.output); ++y) {
      const ResizeAxis::Taps down = height.taps(y);
      if (down.first == lower.y) upper = lower;
      if (down.first != upper.y) load(down.first, upper);
      if (down.share != 0 && down.second != lower.y) load(down.second, lower);
      float values[kPack];
      HT_UNROLL
      for (int i = 0; i < kPack; ++i)
        values[i] =
            down.share == 0 ? upper.values[i] : (1 - down.share) * upper.values[i] + down.share * lower.values[i];
      output.set_pack(((at.image * height.output + y) * width.output + at.x) * output.pitch + at.first, 1, elements,
                      values);
    }
  }
};

struct ResizeBackward : ResizeRows {
  InputRows grad;
  OutputRows input_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, ceil_div(height.input, rows), width.input, packs());
    const int elements = lesser(kPack, channels - at.first);
    // With the type chosen outside the loops, several loads are in flight at once.
    const auto gather_packs = [&](const auto* data) {
      gather(at, [data](int64_t offset, float(&values)[kPack]) { unpack(load_pack(data + offset), values); });
    };
    const bool has_packs = channels % kPack == 0 && grad.pitch % kPack == 0 && is_pack_aligned(grad.data);
    if (has_packs && grad.dtype == DType::Float16) return gather_packs(grad.as<Float16>());
    if (has_packs && grad.dtype == DType::BFloat16) return gather_packs(grad.as<BFloat16>());
    gather(at, [&](int64_t offset, float(&values)[kPack]) { grad.get_floats(offset, elements, values); });
  }

 private:
  /// A weight of 0 adds nothing, even of an infinity.
  HT_PORTABLE static void add(float weight, const float (&values)[kPack], float (&sums)[kPack]) {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) sums[i] = weight == 0 ? sums[i] : fmaf(weight, values[i], sums[i]);
  }

  template <class Load>
  HT_PORTABLE void gather(const Place& at, const Load& load) const {
    const int top = at.y * rows;
    const int own_rows = lesser(rows, height.input - top);
    ResizeAxis::Range ys = height.covering(top);
    HT_ROLLED
    for (int row = 1; row < own_rows; ++row) {
      const ResizeAxis::Range more = height.covering(top + row);
      ys = {lesser(ys.begin, more.begin), greater(ys.end, more.end)};
    }
    const ResizeAxis::Range xs = width.covering(at.x);
    float sums[kMostRows][kPack] = {};
    HT_ROLLED
    for (int y = ys.begin; y < ys.end; ++y) {
      const ResizeAxis::Taps down = height.taps(y);
      // The range under Reflect has rows that none of these pixels reach.
      if (down.second < top || down.first >= top + own_rows) continue;
      float line[kPack] = {};
      const int64_t start = (at.image * height.output + y) * width.output * grad.pitch + at.first;
      HT_UNROLL_SOME
      for (int x = xs.begin; x < xs.end; ++x) {
        float values[kPack];
        load(start + int64_t{x} * grad.pitch, values);
        add(width.taps(x).weight_of(at.x), values, line);
      }
      HT_UNROLL
      for (int row = 0; row < kMostRows; ++row) {
        if (row < own_rows) add(down.weight_of(top + row), line, sums[row]);
      }
    }
    HT_UNROLL
    for (int row = 0; row < kMostRows; ++row) {
      if (row >= own_rows) break;
      const int64_t pixel = (at.image * height.input + top + row) * width.input + at.x;
      input_grad.set_pack(pixel * input_grad.pitch + at.first, 1, lesser(kPack, channels - at.first), sums[row]);
    }
  }
};

}  // namespace halftone::detail
