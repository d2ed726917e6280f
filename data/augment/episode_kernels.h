// The kernels that choose the images of few-shot episodes, and that gather them.
#pragma once

#include "core/kernels/philox.h"
#include "data/augment/assemble_batch.h"

namespace halftone::detail {

/// What a Fisher-Yates shuffle of 0, 1, ..., size - 1 puts at `position`, found by undoing the swaps before it. So each
/// thread finds its own, with no list in memory. Every value of `shuffle` gives another order.
HT_PORTABLE int64_t shuffled_at(const RandomState& random, int64_t shuffle, int64_t size, int64_t position) {
  const auto partner_of = [&](int64_t swap) {
    const RandomBits bits = random.bits((shuffle << 32) + swap);
    const std::uint64_t draw = std::uint64_t{bits.word[0]} << 32 | bits.word[1];
    return swap + static_cast<int64_t>(draw % static_cast<std::uint64_t>(size - swap));
  };
  int64_t source = partner_of(position);
  for (int64_t swap = position - 1; swap >= 0; --swap) {
    if (source == partner_of(swap)) source = swap;
  }
  return source;
}

/// Chooses the classes and samples of episodes. One call fills one entry of [episodes, ways, images_per_way].
struct DrawEpisodes {
  int64_t count = 0;
  int64_t ways = 0;
  int64_t images_per_way = 0;
  int64_t classes = 0;
  int64_t orientations = 1;
  RandomState first_episode{};            ///< Episode n uses the nth Philox stream after this one.
  const int64_t* by_class = nullptr;      ///< The set's samples, sorted by class.
  const int64_t* class_starts = nullptr;  ///< Each class's offset in `by_class`, then the total.
  int64_t* samples = nullptr;
  int64_t* turns = nullptr;
  int64_t* labels = nullptr;  ///< [episodes, ways]

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t way = index / images_per_way % ways;
    const RandomState random{first_episode.seed, first_episode.stream + index / images_per_way / ways};
    const int64_t turned_class = shuffled_at(random, 0, classes * orientations, way);
    const int64_t begin = class_starts[turned_class % classes];
    const int64_t end = class_starts[turned_class % classes + 1];
    samples[index] = by_class[begin + shuffled_at(random, 1 + way, end - begin, index % images_per_way)];
    turns[index] = turned_class / classes;
    if (index % images_per_way == 0) labels[index / images_per_way] = way;
  }
};

/// Gathers, rotates and normalises the chosen images. One call makes one output pixel.
struct AssembleEpisodes {
  int64_t count = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  const int64_t* samples = nullptr;
  const int64_t* turns = nullptr;        ///< Quarter turns, anticlockwise. Only squares have any.
  const std::uint8_t* pixels = nullptr;  ///< The whole set: N, H, W, C.
  const float* levels = nullptr;         ///< As in AssembleBatch.
  float* images = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / (height * width);
    int64_t y = index / width % height;
    int64_t x = index % width;
    for (int64_t turn = 0; turn < turns[image]; ++turn) {
      const int64_t row = x;
      x = width - 1 - y;
      y = row;
    }
    const int64_t source = ((samples[image] * height + y) * width + x) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      images[index * channels + c] = levels[c * AssembleBatch::kLevels + pixels[source + c]];
    }
  }
};

}  // namespace halftone::detail
