// 8-bit images on the host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace halftone::detail {

struct ImageShape {
  std::int64_t channels = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;

  std::int64_t bytes() const { return channels * height * width; }
  std::int64_t pixels() const { return height * width; }
  /// "3x32x32".
  std::string text() const {
    return std::to_string(channels) + "x" + std::to_string(height) + "x" + std::to_string(width);
  }
  bool operator==(const ImageShape&) const = default;
};

/// The shape that all share. If their sizes differ, its height and width are 0.
inline ImageShape common_shape(const std::vector<ImageShape>& shapes) {
  if (shapes.empty()) return {};
  const ImageShape& first = shapes.front();
  return std::count(shapes.begin(), shapes.end(), first) == std::ssize(shapes) ? first : ImageShape{first.channels};
}

/// Which files in a folder are taken for images.
enum class ImageTypes : std::uint8_t {
  All,
  PngAndJpeg,  ///< As in release 0.1.0, whose runs must keep their samples.
};

struct Image {
  ImageShape shape;
  std::vector<std::uint8_t> pixels;  ///< H, W, C.
};

/// Repeats a grey image's value in each of the target's channels.
inline void copy_pixels(const Image& image, std::int64_t channels, std::uint8_t* target) {
  if (image.shape.channels == channels) {
    std::copy(image.pixels.begin(), image.pixels.end(), target);
  } else {
    for (const std::uint8_t grey : image.pixels) target = std::fill_n(target, channels, grey);
  }
}

}  // namespace halftone::detail
