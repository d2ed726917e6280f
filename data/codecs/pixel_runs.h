// COCO's forms of a binary mask: run-length encoding (RLE) and polygons.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

/// A mask as runs of pixels, which are numbered in column-major order.
class PixelRuns {
 public:
  /// From the lengths of runs that lie outside and inside by turns. Throws unless they add up to `pixels`.
  static PixelRuns from_lengths(std::span<const std::int64_t> lengths, std::int64_t pixels);
  std::vector<std::int64_t> lengths(std::int64_t pixels) const;

  /// Adds [first, end), which must not start before the last pixels that were added.
  void append(std::int64_t first, std::int64_t end);
  PixelRuns joined_with(const PixelRuns& other) const;

  std::int64_t area() const;
  /// Left, top, right and bottom around the pixels of an image of that height; all 0 if there are none.
  std::array<std::int64_t, 4> bounds(std::int64_t height) const;
  std::int64_t overlap(const PixelRuns& other) const;

  /// Calls `visit` with the offset of each pixel in a plane that is stored row by row.
  template <class Visit>
  void for_each_pixel(std::int64_t height, std::int64_t width, const Visit& visit) const {
    for (const auto& [first, end] : runs_) {
      for (std::int64_t left = end - first, row = first % height, column = first / height; left > 0; --left) {
        visit(row * width + column);
        if (++row < height) continue;
        row = 0;
        ++column;
      }
    }
  }

 private:
  /// In order, not empty, and not touching. An image has at most 2^28 pixels.
  std::vector<std::pair<std::int32_t, std::int32_t>> runs_;
};

// COCO's compressed form of run lengths.
std::string lengths_to_text(std::span<const std::int64_t> lengths);
/// Throws if it is damaged.
std::vector<std::int64_t> lengths_from_text(std::string_view text);

/// The limit for the length() of an object's polygons.
constexpr std::int64_t kLongestOutline = 1 << 22;

/// Rasterises to exactly the pixels that pycocotools does, because mask AP depends on them.
class Polygon {
 public:
  /// From x0, y0, x1, y1, ... Throws if their number is odd, or one is far beyond any image.
  explicit Polygon(std::span<const double> coordinates);

  /// The outline's length in pixels, by each side's longer axis. mask() takes time and memory in proportion.
  std::int64_t length() const;
  /// Whether all its corners lie on one line, as one or two always do.
  bool is_flat() const;
  PixelRuns mask(std::int64_t height, std::int64_t width) const;

 private:
  /// In fifths of a pixel.
  struct Point {
    int x;
    int y;
  };
  static int steps_between(Point from, Point to);
  static Point along(Point from, Point to, int step, int steps);

  std::vector<Point> corners_;
};

}  // namespace halftone::detail
