// EXIF orientation: cameras store the sensor's rows, and a tag that says which way up they go.
#pragma once

#include <optional>
#include <span>

#include "data/codecs/image.h"

namespace halftone::detail {

/// To stand a stored image upright, mirror it, then transpose it.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  /// From the value of EXIF's and TIFF's tag. A value that is not 1 to 8 changes nothing.
  static Orientation from_tag(std::size_t value);

  ImageShape upright(const ImageShape& stored) const;
  Image upright(Image stored) const;
};

/// From the contents of an APP1 segment. Nothing if it is not EXIF or has no valid tag, which viewers also ignore.
std::optional<Orientation> exif_orientation(std::span<const std::uint8_t> segment);
/// The same without the segment's signature, as PNG and WebP hold it.
std::optional<Orientation> tiff_orientation(std::span<const std::uint8_t> tiff);

}  // namespace halftone::detail
