#include "data/augment/resize.h"

#include <algorithm>
#include <cmath>

namespace halftone::detail {
namespace {

/// One output position: a weighted sum of the inputs from `first` on.
struct Taps {
  std::int64_t first = 0;
  std::vector<float> weights;
};

/// The taps of the central `size` positions, along an axis of `length` that is scaled by size / `shorter`.
std::vector<Taps> central_taps(std::int64_t length, std::int64_t shorter, std::int64_t size) {
  const std::int64_t scaled = length * size / shorter;
  // Halves round to even, as in Python.
  const double offset = std::nearbyint(static_cast<double>(scaled - size) / 2);
  const double step = static_cast<double>(length) / static_cast<double>(scaled);
  // Widening the triangle with the step is what stops aliasing.
  const double radius = std::max(step, 1.0);

  std::vector<Taps> all(size);
  for (std::int64_t position = 0; position < size; ++position) {
    const double centre = (offset + static_cast<double>(position) + 0.5) * step;
    Taps& taps = all[position];
    taps.first = std::max<std::int64_t>(std::llround(centre - radius), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + radius), length);
    float total = 0;
    for (std::int64_t input = taps.first; input < end; ++input) {
      const double distance = std::abs(static_cast<double>(input) + 0.5 - centre);
      total += taps.weights.emplace_back(static_cast<float>(std::max(1 - distance / radius, 0.0)));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

/// Scales the rows to `length`, and makes them the columns. An output pixel is the mean of the inputs whose centres
/// it covers, or the nearest input when enlarging.
Image average_rows_and_transpose(const Image& image, std::int64_t length) {
  const auto [channels, height, width] = image.shape;
  Image result{{channels, length, height}, std::vector<std::uint8_t>(channels * length * height)};
  std::uint8_t* target = result.pixels.data();
  for (std::int64_t x = 0; x < length; ++x) {
    const std::int64_t first = (2 * x * width + std::min(width, length)) / (2 * length);
    const std::int64_t end = width < length ? first + 1 : (2 * (x + 1) * width + length) / (2 * length);
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t c = 0; c < channels; ++c) {
        std::int64_t sum = 0;
        for (std::int64_t source = first; source < end; ++source)
          sum += image.pixels[(y * width + source) * channels + c];
        *target++ = static_cast<std::uint8_t>((sum + (end - first) / 2) / (end - first));
      }
    }
  }
  return result;
}

}  // namespace

Image resize_and_crop(const Image& image, std::int64_t size) {
  const auto [channels, height, width] = image.shape;
  const std::vector<Taps> rows = central_taps(height, std::min(height, width), size);
  const std::vector<Taps> columns = central_taps(width, std::min(height, width), size);
  const std::int64_t left = columns.front().first;
  const std::int64_t right = columns.back().first + std::ssize(columns.back().weights);

  Image result{{channels, size, size}, std::vector<std::uint8_t>(channels * size * size)};
  std::uint8_t* target = result.pixels.data();
  // Blending rows first keeps the larger pass contiguous, and needs only one row of floats.
  std::vector<float> blended((right - left) * channels);
  for (const Taps& row : rows) {
    std::fill(blended.begin(), blended.end(), 0.0F);
    for (std::int64_t tap = 0; tap < std::ssize(row.weights); ++tap) {
      const std::uint8_t* source = &image.pixels[((row.first + tap) * width + left) * channels];
      const float weight = row.weights[tap];
      for (std::size_t i = 0; i < blended.size(); ++i) blended[i] += weight * static_cast<float>(source[i]);
    }
    for (const Taps& column : columns) {
      for (std::int64_t c = 0; c < channels; ++c) {
        float sum = 0.5F;  // The cast then rounds to nearest.
        for (std::int64_t tap = 0; tap < std::ssize(column.weights); ++tap) {
          sum += column.weights[tap] * blended[(column.first - left + tap) * channels + c];
        }
        *target++ = static_cast<std::uint8_t>(std::min(sum, 255.0F));
      }
    }
  }
  return result;
}

Image as_drawing(const Image& image, std::int64_t height, std::int64_t width) {
  Image result = average_rows_and_transpose(average_rows_and_transpose(image, width), height);
  for (std::uint8_t& value : result.pixels) value = 255 - value;
  return result;
}

}  // namespace halftone::detail
