// Tensor cores take half channels in packs of eight. Folding pads a tensor's channels to whole packs, and for an
// image's few channels first moves a cell of pixels into them, one cell for each step of the stride:
//
//     folded[n, i, j, (a * cell width + b) * C + c] = plain[n, c, i * stride + a - top, j * stride + b - left]
//
// and 0 where there is no such element. Folding the input and the weight alike turns a strided, padded convolution into
// one with stride 1 and no padding that gives the same output. A cell is as large as the stride, or as high as the
// filter, and then overlaps the next.
#pragma once

#include "core/kernels/divisor.h"
#include "core/kernels/elements.h"
#include "core/kernels/windows.h"

namespace halftone::detail {

struct FoldAxis {
  int plain = 0;
  int folded = 0;
  int cell = 1;
  int stride = 1;
  int padding = 0;

  HT_PORTABLE IndexRange cells_of(int position) const {
    return windows_holding(position + padding, cell, stride, folded);
  }
  HT_PORTABLE int place_in(int which, int position) const { return position + padding - which * stride; }
};

struct FoldShape {
  int64_t count = 0;
  FoldAxis height;
  FoldAxis width;
  int channels = 0;
  int folded_channels = 0;
  Input input;
  Output output;

  /// Stores the pack that gather(the input's elements, values) fills.
  template <class Gather>
  HT_PORTABLE void make_pack(int64_t pack, const Gather& gather) const {
    float values[kPack];
    static_assert(kFloatingDTypes == 3, "add a branch for the new type, here and for the output");
    if (input.dtype == DType::Float32) {
      gather(input.as<float>(), values);
    } else if (input.dtype == DType::Float16) {
      gather(input.as<Float16>(), values);
    } else {
      gather(input.as<BFloat16>(), values);
    }
    output.dtype == DType::Float16 ? store_pack(output.as<Float16>() + pack * kPack, values)
                                   : store_pack(output.as<BFloat16>() + pack * kPack, values);
  }
};

/// From any strides and type to a dense half tensor. One index writes a pack.
struct Fold : FoldShape {
  int64_t stride[4] = {};
  Divisor by_channels;
  Divisor by_cell_width;

  HT_PORTABLE void operator()(int64_t index) const {
    // 32-bit division is several times cheaper on a GPU.
    count <= INT32_MAX ? fold(static_cast<unsigned>(index)) : fold(index);
  }

 private:
  template <class Integer>
  HT_PORTABLE void fold(Integer index) const {
    const Integer packs = folded_channels / kPack;
    const Integer pixel = index / packs;
    const Integer line = pixel / width.folded;
    const Integer image = line / height.folded;
    const int first = static_cast<int>(index - pixel * packs) * kPack;
    const int top = static_cast<int>(line - image * height.folded) * height.stride - height.padding;
    const int left = static_cast<int>(pixel - line * width.folded) * width.stride - width.padding;
    make_pack(index, [&](const auto* elements, float(&values)[kPack]) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const auto [place, channel] = by_channels.divide(first + i);
        const auto [down, across] = by_cell_width.divide(place);
        const int y = top + down;
        const int x = left + across;
        const bool exists = down < height.cell && y >= 0 && y < height.plain && x >= 0 && x < width.plain;
        values[i] =
            exists ? to_float(elements[image * stride[0] + channel * stride[1] + y * stride[2] + x * stride[3]]) : 0;
      }
    });
  }
};

/// The same for an image, whose few channels each have their source in a table. One index writes a pixel.
struct FoldPixels : FoldShape {
  static constexpr int kMostChannels = 2 * kPack;
  /// From the cell's first pixel. A channel of padding lies outside every image.
  struct Source {
    int down = INT32_MIN;
    int across = 0;
    int64_t offset = 0;
  };

  int64_t stride[4] = {};
  Divisor by_height;
  Divisor by_width;
  Source sources[kMostChannels];

  /// The sum may wrap around, for a channel of padding.
  HT_PORTABLE static int row_of(int top, const Source& source) {
    return static_cast<int>(static_cast<unsigned>(top) + static_cast<unsigned>(source.down));
  }

  HT_PORTABLE void operator()(int64_t pixel) const {
    const auto [line, column] = by_width.divide(static_cast<int>(pixel));
    const auto [image, row] = by_height.divide(line);
    const int top = row * height.stride - height.padding;
    const int left = column * width.stride - width.padding;
    const int64_t corner = image * stride[0] + top * stride[2] + left * stride[3];
    HT_UNROLL
    for (int first = 0; first < kMostChannels; first += kPack) {
      if (first >= folded_channels) break;
      make_pack((pixel * folded_channels + first) / kPack, [&](const auto* elements, float(&values)[kPack]) {
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) {
          const Source& source = sources[first + i];
          const bool exists =
              is_below(row_of(top, source), height.plain) && is_below(left + source.across, width.plain);
          values[i] = exists ? to_float(elements[corner + source.offset]) : 0;
        }
      });
    }
  }
};

/// Takes a gradient back, to a dense channels-last tensor. One index writes an element.
struct Unfold : FoldShape {
  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t pixel = index / channels;
    const int64_t line = pixel / width.plain;
    const int64_t image = line / height.plain;
    const auto y = static_cast<int>(line - image * height.plain);
    const auto x = static_cast<int>(pixel - line * width.plain);
    const IndexRange down = height.cells_of(y);
    const IndexRange across = width.cells_of(x);
    float sum = 0;
    for (int i = down.begin; i < down.end; ++i) {
      for (int j = across.begin; j < across.end; ++j) {
        const int place = height.place_in(i, y) * width.cell + width.place_in(j, x);
        sum += input.get(((image * height.folded + i) * width.folded + j) * folded_channels + place * channels + index -
                         pixel * channels);
      }
    }
    output.set(index, sum);
  }
};

}  // namespace halftone::detail
