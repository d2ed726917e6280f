// Pooling over dense N, H, W, C. One index is a pack of channels of one pixel. Backward gathers from the windows that
// hold its pixel, so it needs no atomics.
#pragma once

#include "core/kernels/windows.h"
#include "layers/chain/view.h"

namespace halftone::detail {

struct PoolAxis {
  int input = 0;
  int output = 0;
  int kernel = 0;  ///< For adaptive pooling, the longest window.
  int stride = 0;  ///< 0 for adaptive pooling.
  int padding = 0;

  /// Includes the padding.
  HT_PORTABLE IndexRange window(int position) const {
    if (stride == 0) return scaled(position, input, output);
    const int begin = position * stride - padding;
    return {begin, lesser(begin + kernel, input + padding)};
  }
  HT_PORTABLE IndexRange clipped(IndexRange range) const { return {greater(range.begin, 0), lesser(range.end, input)}; }
  /// The outputs whose windows hold an input position.
  HT_PORTABLE IndexRange covering(int position) const {
    return stride == 0 ? scaled(position, output, input) : windows_holding(position + padding, kernel, stride, output);
  }

 private:
  HT_PORTABLE static IndexRange scaled(int64_t position, int64_t to, int64_t from) {
    // A global pool is spared the divisions, which would take a GPU longer than the pooling.
    if (to == 1 || from == 1) return {0, static_cast<int>(to)};
    return {static_cast<int>(position * to / from), static_cast<int>(ceil_div((position + 1) * to, from))};
  }
};

struct PoolShape {
  int64_t count = 0;
  PoolAxis height;
  PoolAxis width;
  ChainView chain;  ///< Forward applies its steps as it loads. Backward uses only its channels and type.

  struct Place {
    int64_t image;
    int y;
    int x;
    int pack;
    int64_t pixel;
  };

  HT_PORTABLE Place place(int64_t index, int rows, int columns) const {
    // 32-bit division is several times cheaper on a GPU.
    return count <= INT32_MAX ? divide<unsigned>(index, rows, columns) : divide<int64_t>(index, rows, columns);
  }
  HT_PORTABLE int64_t input_pixel(int64_t image, int y, int x) const {
    return (image * height.input + y) * width.input + x;
  }
  HT_PORTABLE int64_t output_pixel(int64_t image, int y, int x) const {
    return (image * height.output + y) * width.output + x;
  }

 private:
  template <class Integer>
  HT_PORTABLE Place divide(int64_t index, Integer rows, Integer columns) const {
    const auto whole = static_cast<Integer>(index);
    const auto packs = static_cast<Integer>(chain.packs());
    const Integer pixel = whole / packs;
    const Integer line = pixel / columns;
    const Integer image = line / rows;
    return {image, static_cast<int>(line - image * rows), static_cast<int>(pixel - line * columns),
            static_cast<int>(whole - pixel * packs), pixel};
  }
};

/// The argmax of each channel of a pack within its window: row * width.kernel + column. Tap is a byte if that fits.
template <class Tap>
struct alignas(8) Winners {
  Tap tap[kPack];
};

/// The largest of each channel's values so far, and the first tap that had it. NaN wins.
struct Maxima {
  float best[kPack];
  int taps[kPack];

  HT_PORTABLE explicit Maxima(int first_tap) {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      best[i] = -INFINITY;
      taps[i] = first_tap;
    }
  }

  HT_PORTABLE void compare(const float (&values)[kPack], int tap) {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const bool wins = values[i] > best[i] || is_nan(values[i]);
      best[i] = wins ? values[i] : best[i];
      taps[i] = wins ? tap : taps[i];
    }
  }

  template <class Tap>
  HT_PORTABLE Winners<Tap> winners() const {
    Winners<Tap> result;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) result.tap[i] = static_cast<Tap>(taps[i]);
    return result;
  }
};

/// A pack of half gradients, with zeros in the channels that another tap won. `winners` has a byte for each.
template <class Raw>
HT_PORTABLE Raw where_won(Raw grads, std::uint64_t winners, unsigned tap) {
  HT_UNROLL
  for (int i = 0; i < kPack / 2; ++i) {
#ifdef __CUDA_ARCH__
    // Each byte becomes the low byte of an FP16 1.0, so that one half2 comparison gives the mask of two channels.
    constexpr unsigned kOnes = 0x3C003C00;
    const unsigned four = winners >> 32 * (i / 2);
    const unsigned two = __byte_perm(four, kOnes, i % 2 == 0 ? 0x5150 : 0x5352);
    grads.word[i] &= __heq2_mask(same_bits<__half2>(two), same_bits<__half2>(tap * 0x10001 | kOnes));
#else
    const auto won = [&](int channel) { return (winners >> 8 * channel & 0xFF) == tap; };
    grads.word[i] &= (won(2 * i) ? 0xFFFFU : 0) | (won(2 * i + 1) ? 0xFFFF0000U : 0);
#endif
  }
  return grads;
}

/// kSize is the side of a square window, whose loads are then all in flight at once, or 0 for any window.
template <class Access, class Tap, int kSize = 0>
struct MaxPool : PoolShape {
  Output output;
  Winners<Tap>* winners = nullptr;  ///< One for each index, if backward will run.

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, height.output, width.output);
    const ChainSteps<Access> steps(chain, at.pack);
    const IndexRange rows = height.window(at.y);
    const IndexRange columns = width.window(at.x);
    const IndexRange ys = height.clipped(rows);
    const IndexRange xs = width.clipped(columns);
    const auto tap_at = [&](int y, int x) { return (y - rows.begin) * width.kernel + x - columns.begin; };
    Maxima maxima(tap_at(ys.begin, xs.begin));
    const auto load = [&](int y, int x) { return steps.load(chain.source, input_pixel(at.image, y, x)); };
    const auto compare = [&](const typename Access::Raw& source, int tap) {
      float values[kPack];
      steps.norm_output(source, values);
      chain.last.template apply<Access::kCurves>(values);
      maxima.compare(values, tap);
    };
    if constexpr (kSize == 0) {
      for (int y = ys.begin; y < ys.end; ++y) {
        for (int x = xs.begin; x < xs.end; ++x) compare(load(y, x), tap_at(y, x));
      }
    } else {
      // A clipped window sees its last row or column again, which changes nothing.
      const auto y_of = [&](int i) { return lesser(ys.begin + i / kSize, ys.end - 1); };
      const auto x_of = [&](int i) { return lesser(xs.begin + i % kSize, xs.end - 1); };
      typename Access::Raw sources[kSize * kSize];
      HT_UNROLL
      for (int i = 0; i < kSize * kSize; ++i) sources[i] = load(y_of(i), x_of(i));
      HT_UNROLL
      for (int i = 0; i < kSize * kSize; ++i) compare(sources[i], tap_at(y_of(i), x_of(i)));
    }
    steps.store(output, at.pixel, maxima.best);
    if (winners != nullptr) winners[index] = maxima.winners<Tap>();
  }
};

template <class Access, class Tap>
struct MaxPoolBackward : PoolShape {
  Input grad;
  const Winners<Tap>* winners = nullptr;
  Output input_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, height.input, width.input);
    const ChainSteps<Access> steps(chain, at.pack);
    const IndexRange ys = height.covering(at.y);
    const IndexRange xs = width.covering(at.x);
    float sums[kPack] = {};
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        const int64_t pixel = output_pixel(at.image, y, x);
        const Winners<Tap> won = winners[pixel * chain.packs() + at.pack];
        const int tap = (at.y - height.window(y).begin) * width.kernel + at.x - width.window(x).begin;
        float grads[kPack];
        unpack(steps.load(grad, pixel), grads);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) sums[i] += won.tap[i] == tap ? grads[i] : 0;
      }
    }
    steps.store(input_grad, at.pixel, sums);
  }
};

/// Backward reads the output's gradient as the chain's source.
struct AveragePool : PoolShape {
  bool is_backward = false;
  bool counts_padding = true;
  Output output;

  HT_PORTABLE float share(int y, int x) const {
    const IndexRange rows = counts_padding ? height.window(y) : height.clipped(height.window(y));
    const IndexRange columns = counts_padding ? width.window(x) : width.clipped(width.window(x));
    return 1 / (static_cast<float>(rows.end - rows.begin) * static_cast<float>(columns.end - columns.begin));
  }

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = is_backward ? place(index, height.input, width.input) : place(index, height.output, width.output);
    const ChainSteps<GeneralAccess> steps(chain, at.pack);
    const IndexRange ys = is_backward ? height.covering(at.y) : height.clipped(height.window(at.y));
    const IndexRange xs = is_backward ? width.covering(at.x) : width.clipped(width.window(at.x));
    const float own_share = is_backward ? 0 : share(at.y, at.x);
    float sums[kPack] = {};
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        const int64_t pixel = is_backward ? output_pixel(at.image, y, x) : input_pixel(at.image, y, x);
        const float weight = is_backward ? share(y, x) : own_share;
        const Pack<float> values = steps.load(chain.source, pixel);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) sums[i] += values.value[i] * weight;
      }
    }
    steps.store(output, at.pixel, sums);
  }
};

}  // namespace halftone::detail
