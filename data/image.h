// 8-bit images on the host.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halftone::detail {

struct ImageShape {
  std::int64_t channels = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;

  std::int64_t bytes() const { return channels * height * width; }
  /// "3x32x32".
  std::string text() const {
    return std::to_string(channels) + "x" + std::to_string(height) + "x" + std::to_string(width);
  }
  bool operator==(const ImageShape&) const = default;
};

struct Image {
  ImageShape shape;
  std::vector<std::uint8_t> pixels;  ///< H, W, C.
};

}  // namespace halftone::detail
