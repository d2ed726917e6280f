// Tensor cores take half channels in packs of eight. Folding pads a tensor's channels to whole packs, and for an
// image's few channels first moves each cell of stride x stride pixels into them:
//
//     folded[n, i, j, (a * cell width + b) * C + c] = plain[n, c, i * cell height + a - top, j * cell width + b - left]
//
// and 0 where there is no such element. Folding the input and the weight alike turns a strided, padded convolution into
// one with stride 1 and no padding that gives the same output.
#pragma once

#include "core/kernels/divisor.h"
#include "core/kernels/elements.h"

namespace halftone::detail {

struct FoldAxis {
  int plain = 0;
  int folded = 0;
  int cell = 1;
  int padding = 0;
};

struct FoldShape {
  int64_t count = 0;
  FoldAxis height;
  FoldAxis width;
  int channels = 0;
  int folded_channels = 0;
  Input input;
  Output output;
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
    const int top = static_cast<int>(line - image * height.folded) * height.cell - height.padding;
    const int left = static_cast<int>(pixel - line * width.folded) * width.cell - width.padding;
    const auto gather = [&](const auto* elements, float(&values)[kPack]) {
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
    };
    float values[kPack];
    static_assert(kFloatingDTypes == 3, "add a branch for the new type, here and for the output");
    if (input.dtype == DType::Float32) {
      gather(input.as<float>(), values);
    } else if (input.dtype == DType::Float16) {
      gather(input.as<Float16>(), values);
    } else {
      gather(input.as<BFloat16>(), values);
    }
    const int64_t offset = int64_t{index} * kPack;
    output.dtype == DType::Float16 ? store_pack(output.as<Float16>() + offset, values)
                                   : store_pack(output.as<BFloat16>() + offset, values);
  }
};

/// Takes a gradient back, to a dense channels-last tensor. One index writes an element.
struct Unfold : FoldShape {
  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t pixel = index / channels;
    const int64_t line = pixel / width.plain;
    const int64_t image = line / height.plain;
    const int y = static_cast<int>(line - image * height.plain) + height.padding;
    const int x = static_cast<int>(pixel - line * width.plain) + width.padding;
    const int64_t folded_pixel = (image * height.folded + y / height.cell) * width.folded + x / width.cell;
    const int64_t channel = (y % height.cell * width.cell + x % width.cell) * channels + index - pixel * channels;
    const bool was_used = y / height.cell < height.folded && x / width.cell < width.folded;
    output.set(index, was_used ? input.get(folded_pixel * folded_channels + channel) : 0.0F);
  }
};

}  // namespace halftone::detail
