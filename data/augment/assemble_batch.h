// The loader's kernel for images that have one label each.
#pragma once

#include "core/kernels/fault.h"
#include "core/kernels/philox.h"

namespace halftone::detail {

/// Gathers, augments and normalises a batch, and gathers its labels. One call makes a few pixels of an image, which
/// share its draws. They lie far apart, so that neighbouring threads write neighbouring pixels.
struct AssembleBatch {
  static constexpr int kLevels = 256;
  static constexpr int kPixelsPerCall = 4;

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
    const int64_t pixels_each = height * width;
    const int64_t calls = ceil_div<int64_t>(pixels_each, kPixelsPerCall);
    const int64_t image = index / calls;
    const int64_t first = index - image * calls;
    int64_t sample = samples[image];
    if (sample < 0 || sample >= set_size) {
      no_such_sample.raise(sample, set_size);
      sample = 0;
    }
    if (first == 0 && labels != nullptr) labels[image] = set_labels[sample];

    const Draws draws = flip || shift > 0 || jitter > 0 ? draw(sample) : Draws{};
    int64_t sources[kPixelsPerCall];  // -1 for padding.
    HT_UNROLL
    for (int i = 0; i < kPixelsPerCall; ++i) {
      const int64_t pixel = lesser(first + i * calls, pixels_each - 1);
      const int64_t y = moved(pixel / width, draws.down, height);
      const int64_t x = moved(pixel % width, draws.across, width);
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      sources[i] = inside ? ((resident ? sample : image) * height + y) * width + (draws.flips ? width - 1 - x : x) : -1;
    }
    for (int64_t c = 0; c < channels; ++c) {
      float values[kPixelsPerCall];
      HT_UNROLL
      for (int i = 0; i < kPixelsPerCall; ++i)
        values[i] = levels[c * kLevels + pixels[greater<int64_t>(sources[i], 0) * channels + c]];
      HT_UNROLL
      for (int i = 0; i < kPixelsPerCall; ++i) {
        if (first + i * calls >= pixels_each) break;
        images[(image * pixels_each + first + i * calls) * channels + c] =
            sources[i] >= 0 ? (values[i] + draws.brightness) * draws.contrast : 0.0F;
      }
    }
  }

 private:
  struct Draws {
    int64_t down = 0;
    int64_t across = 0;
    bool flips = false;
    float brightness = 0;
    float contrast = 1;
  };

  HT_PORTABLE Draws draw(int64_t sample) const {
    const int64_t now = epoch != nullptr ? *epoch : known_epoch;
    const RandomBits bits = RandomState{first_epoch.seed, first_epoch.stream + now}.bits(sample);
    const auto side = flip && alternate_flips ? first_epoch.bits(sample).word[2] + now : bits.word[2];
    return {distance(bits.word[0]), distance(bits.word[1]), flip && (side & 1) != 0,
            jitter * within_one(bits.word[3] >> 16), fmaf(jitter, within_one(bits.word[3] & 0xFFFF), 1)};
  }
  /// Uniform in [-shift, shift].
  HT_PORTABLE int64_t distance(std::uint32_t bits) const { return ((bits * (2 * shift + 1)) >> 32) - shift; }
  HT_PORTABLE int64_t moved(int64_t place, int64_t by, int64_t side) const {
    place += by;
    return reflect ? lesser(greater(place, -place), 2 * side - 2 - place) : place;
  }
  HT_PORTABLE static float within_one(std::uint32_t sixteen_bits) {
    return (static_cast<float>(sixteen_bits) + 0.5F) * 0x1p-15F - 1;
  }
};

}  // namespace halftone::detail
