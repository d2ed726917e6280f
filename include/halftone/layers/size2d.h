#pragma once

#include <cstdint>

namespace halftone {

/// One number for both directions, or {height, width}.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}  // NOLINT(google-explicit-constructor)
  Size2d(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  std::int64_t height;
  std::int64_t width;
};

}  // namespace halftone
