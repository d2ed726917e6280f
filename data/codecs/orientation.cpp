#include "data/codecs/orientation.h"

#include <algorithm>
#include <array>

namespace halftone::detail {

Orientation Orientation::from_tag(std::size_t value) {
  return {.mirror_x = value == 2 || value == 3 || value == 7 || value == 8,
          .mirror_y = value == 3 || value == 4 || value == 6 || value == 7,
          .transpose = value >= 5 && value <= 8};
}

ImageShape Orientation::upright(const ImageShape& stored) const {
  return transpose ? ImageShape{stored.channels, stored.width, stored.height} : stored;
}

Image Orientation::upright(Image stored) const {
  if (!mirror_x && !mirror_y && !transpose) return stored;
  const auto [channels, height, width] = stored.shape;
  Image image{upright(stored.shape), std::vector<std::uint8_t>(stored.pixels.size())};
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const std::int64_t from = (mirror_y ? height - 1 - y : y) * width + (mirror_x ? width - 1 - x : x);
      const std::int64_t to = transpose ? x * height + y : y * width + x;
      std::copy_n(&stored.pixels[from * channels], channels, &image.pixels[to * channels]);
    }
  }
  return image;
}

std::optional<Orientation> exif_orientation(std::span<const std::uint8_t> segment) {
  constexpr std::array<std::uint8_t, 6> kSignature{'E', 'x', 'i', 'f', 0, 0};
  if (segment.size() <= kSignature.size() || !std::equal(kSignature.begin(), kSignature.end(), segment.begin())) {
    return std::nullopt;
  }
  return tiff_orientation(segment.subspan(kSignature.size()));
}

// EXIF is a TIFF file: "II" or "MM" for the byte order, 42, and the offset of the first directory. A directory is a
// count and 12-byte entries: tag, type, count and value.
std::optional<Orientation> tiff_orientation(std::span<const std::uint8_t> tiff) {
  constexpr std::size_t kOrientationTag = 0x0112;
  const bool big_endian = !tiff.empty() && tiff[0] == 'M';
  // Past the end every number reads as 0, which is no count, tag or orientation.
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    if (at + bytes > tiff.size()) return value;
    for (std::size_t i = 0; i < bytes; ++i) value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    return value;
  };

  const std::size_t directory = number(4, 4);
  const std::size_t entries = number(directory, 2);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::size_t value = number(entry + 8, 2);
    if (value < 1 || value > 8) break;
    return Orientation::from_tag(value);
  }
  return std::nullopt;
}

}  // namespace halftone::detail
