// The kernel behind RandomErasing, MixUp and CutMix, which follow the normalisation.
#pragma once

#include "data/augment/photo_record.h"

namespace halftone::detail {

/// How each image of a batch takes in the one before it. The first takes in the last.
struct Mixing {
  float own_weight = 1;  ///< Of each pixel.
  PixelBox pasted{};     ///< Where only the other image shows.
  double own_share = 1;  ///< Of the targets.
};

/// One call makes one pixel.
struct EraseAndMix {
  int64_t count = 0;
  BatchSize size{};
  Mixing mixing{};
  PhotoRecords records{};
  const float* before = nullptr;
  float* after = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / size.pixels();
    const auto pixel = static_cast<int>(index - image * size.pixels());
    const int64_t other = (image == 0 ? count / size.pixels() : image) - 1;
    const int y = pixel / size.width;
    const int x = pixel % size.width;
    const float weight = mixing.pasted.contains(y, x) ? 0 : mixing.own_weight;
    const float own_weight = records[image].erased.contains(y, x) ? 0 : weight;
    const float other_weight = records[other].erased.contains(y, x) ? 0 : 1 - weight;
    const float* own_values = before + index * size.channels;
    const float* other_values = before + (other * size.pixels() + pixel) * size.channels;
    for (int c = 0; c < size.channels; ++c)
      after[index * size.channels + c] = own_weight * own_values[c] + other_weight * other_values[c];
  }
};

}  // namespace halftone::detail
