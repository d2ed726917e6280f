// A data set of our own: noisy images of one disc, which is brighter in the colour that is its class.
#pragma once

#include <halftone/halftone.h>

#include <random>

namespace ht = halftone;

struct Disc {
  Disc(std::int64_t index, std::int64_t image_side) : random(index), side(image_side), colour(index % 3) {}

  bool covers(std::int64_t pixel) const {
    const std::int64_t down = pixel / side - y;
    const std::int64_t across = pixel % side - x;
    return 16 * (down * down + across * across) < side * side;
  }

  std::mt19937 random;
  std::int64_t side;
  std::int64_t colour;
  std::int64_t y = side / 4 + random() % (side / 2);
  std::int64_t x = side / 4 + random() % (side / 2);
};

/// A mask has 0 for the background, and 1 to 3 for the colours.
inline ht::Dataset discs(std::int64_t count, std::int64_t side, std::int64_t classes, bool with_masks) {
  ht::DatasetSource source{.size = count, .height = side, .width = side, .classes = classes};
  source.read_image = [side](std::int64_t index, std::span<std::uint8_t> pixels) {
    Disc disc(index, side);
    for (std::int64_t i = 0; i < std::ssize(pixels); ++i)
      pixels[i] = disc.random() % 128 + (i % 3 == disc.colour && disc.covers(i / 3) ? 100 : 0);
  };
  if (with_masks) {
    source.read_mask = [side](std::int64_t index, std::span<std::uint8_t> mask) {
      const Disc disc(index, side);
      for (std::int64_t i = 0; i < std::ssize(mask); ++i) mask[i] = disc.covers(i) ? 1 + disc.colour : 0;
    };
  } else {
    for (std::int64_t index = 0; index < count; ++index) source.labels.push_back(index % 3);
  }
  return ht::Dataset(source);
}
