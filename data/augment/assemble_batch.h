// The loader's kernel for images that have one label each.
#pragma once

#include "core/kernels/fault.h"
#include "core/kernels/philox.h"

namespace halftone::detail {

/// Gathers, augments and normalises a batch, and gathers its labels. One call makes one output pixel.
struct AssembleBatch {
  static constexpr int kLevels = 256;

  int64_t count = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t set_size = 0;
  const int64_t* samples = nullptr;      ///< For each image of the batch, its index in the set.
  const int64_t* set_labels = nullptr;   ///< Of the whole set.
  const std::uint8_t* pixels = nullptr;  ///< NHWC: the whole set if `resident`, else this batch in order.
  bool resident = false;
  /// [channels, kLevels]: the normalised value of each byte. A lookup gives the same bits on the CPU and the GPU.
  const float* levels = nullptr;
  bool flip = false;
  bool alternate_flips = false;
  int64_t shift = 0;
  bool reflect = false;
  float jitter = 0;
  RandomState first_epoch{};  ///< Indexed by sample, so that neither order nor batch size changes the augmentation.
  int64_t known_epoch = 0;
  const int64_t* epoch = nullptr;  ///< If set, replaces `known_epoch`, so that a CUDA graph can be replayed.
  Fault no_such_sample{};
  float* images = nullptr;    ///< N, H, W, C.
  int64_t* labels = nullptr;  ///< Null for a set with other targets.

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / (height * width);
    const int64_t pixel = index - image * height * width;
    int64_t sample = samples[image];
    if (sample < 0 || sample >= set_size) {
      no_such_sample.raise(sample, set_size);
      sample = 0;
    }
    if (pixel == 0 && labels != nullptr) labels[image] = set_labels[sample];

    int64_t y = pixel / width;
    int64_t x = pixel - y * width;
    float brightness = 0;
    float contrast = 1;
    if (flip || shift > 0 || jitter > 0) {
      const int64_t now = epoch != nullptr ? *epoch : known_epoch;
      const RandomBits bits = RandomState{first_epoch.seed, first_epoch.stream + now}.bits(sample);
      y = moved(y, bits.word[0], height);
      x = moved(x, bits.word[1], width);
      const auto side = flip && alternate_flips ? first_epoch.bits(sample).word[2] + now : bits.word[2];
      if (flip && (side & 1) != 0) x = width - 1 - x;
      brightness = jitter * within_one(bits.word[3] >> 16);
      contrast = fmaf(jitter, within_one(bits.word[3] & 0xFFFF), 1);
    }
    const bool inside = y >= 0 && y < height && x >= 0 && x < width;
    const int64_t source = (((resident ? sample : image) * height + y) * width + x) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      images[index * channels + c] = inside ? (levels[c * kLevels + pixels[source + c]] + brightness) * contrast : 0.0F;
    }
  }

 private:
  /// Shifts a coordinate by a distance that is uniform in [-shift, shift].
  HT_PORTABLE int64_t moved(int64_t place, std::uint32_t bits, int64_t side) const {
    place += ((bits * (2 * shift + 1)) >> 32) - shift;
    return reflect ? lesser(greater(place, -place), 2 * side - 2 - place) : place;
  }
  HT_PORTABLE static float within_one(std::uint32_t sixteen_bits) {
    return (static_cast<float>(sixteen_bits) + 0.5F) * 0x1p-15F - 1;
  }
};

}  // namespace halftone::detail
