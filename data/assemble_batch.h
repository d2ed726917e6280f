// The loader's kernel for images that have one label each.
#pragma once

#include "core/kernels/philox.h"

namespace halftone::detail {

/// Gathers, flips, shifts and normalises a batch, and gathers its labels. An element is one pixel of the batch.
struct AssembleBatch {
  static constexpr int kLevels = 256;

  int64_t count = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  const int64_t* samples = nullptr;      ///< For each image of the batch, its index in the set.
  const int64_t* set_labels = nullptr;   ///< Of the whole set.
  const std::uint8_t* pixels = nullptr;  ///< N, H, W, C: the whole set if `resident`, else this batch in order.
  bool resident = false;
  /// [channels, kLevels]: what each byte becomes. A table gives the same bits on every device.
  const float* levels = nullptr;
  bool flip = false;
  int64_t shift = 0;
  RandomState random{};     ///< Indexed by sample, so that neither order nor batch size changes the augmentation.
  float* images = nullptr;  ///< N, H, W, C.
  int64_t* labels = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / (height * width);
    const int64_t pixel = index - image * height * width;
    const int64_t sample = samples[image];
    if (pixel == 0) labels[image] = set_labels[sample];

    int64_t y = pixel / width;
    int64_t x = pixel - y * width;
    if (flip || shift > 0) {
      const RandomBits bits = random.bits(sample);
      y += offset(bits.word[0]);
      x += offset(bits.word[1]);
      if (flip && (bits.word[2] & 1) != 0) x = width - 1 - x;
    }
    const bool inside = y >= 0 && y < height && x >= 0 && x < width;
    const int64_t source = (((resident ? sample : image) * height + y) * width + x) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      images[index * channels + c] = inside ? levels[c * kLevels + pixels[source + c]] : 0.0F;
    }
  }

  /// Uniform in [-shift, shift].
  HT_PORTABLE int64_t offset(std::uint32_t bits) const { return ((bits * (2 * shift + 1)) >> 32) - shift; }
};

}  // namespace halftone::detail
