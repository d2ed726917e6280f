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

/// Widening the triangle with the step is what stops aliasing.
double radius_of(const ResizeAxis& axis) { return std::max(axis.step, 1.0); }
double centre_of(const ResizeAxis& axis, std::int64_t output) {
  return (axis.offset + static_cast<double>(output) + 0.5) * axis.step;
}

std::vector<Taps> taps_of(const ResizeAxis& axis) {
  const double radius = radius_of(axis);
  std::vector<Taps> all(axis.outputs);
  for (std::int64_t position = 0; position < axis.outputs; ++position) {
    const double centre = centre_of(axis, position);
    Taps& taps = all[position];
    taps.first = std::max<std::int64_t>(std::llround(centre - radius), axis.first);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + radius), axis.end);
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

/// Keys's kernel with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// Filters the rows that `across` has as inputs, and makes them the columns. Like Pillow, it rounds the weights to 22
/// bits, and each pass's result to 8.
Image cubic_rows_transposed(const Image& image, const ResizeAxis& along, const ResizeAxis& across) {
  constexpr int kBits = 22;
  const auto [channels, height, width] = image.shape;
  const ImageShape shape{channels, along.outputs, across.inputs()};
  Image result{shape, std::vector<std::uint8_t>(shape.bytes())};
  std::uint8_t* target = result.pixels.data();
  const double radius = radius_of(along);
  for (std::int64_t position = 0; position < along.outputs; ++position) {
    const double centre = centre_of(along, position);
    const std::int64_t first = std::max<std::int64_t>(std::llround(centre - 2 * radius), along.first);
    std::vector<double> exact(std::min<std::int64_t>(std::llround(centre + 2 * radius), along.end) - first);
    double total = 0;
    for (std::int64_t tap = 0; tap < std::ssize(exact); ++tap)
      total += exact[tap] = cubic((static_cast<double>(first + tap) + 0.5 - centre) / radius);
    std::vector<int> weights(exact.size());
    std::ranges::transform(exact, weights.begin(),
                           [&](double each) { return std::lround(each / total * (1 << kBits)); });
    for (std::int64_t row = across.first; row < across.end; ++row) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const std::uint8_t* source = &image.pixels[(row * width + first) * channels + c];
        int sum = 1 << (kBits - 1);
        for (std::int64_t tap = 0; tap < std::ssize(weights); ++tap) sum += weights[tap] * source[tap * channels];
        *target++ = static_cast<std::uint8_t>(std::clamp(sum >> kBits, 0, 255));
      }
    }
  }
  return result;
}

}  // namespace

ResizeAxis ResizeAxis::of_crop(std::int64_t start, std::int64_t length, std::int64_t outputs) {
  const double step = static_cast<double>(length) / static_cast<double>(outputs);
  return {outputs, static_cast<double>(start) / step, step, start, start + length};
}

ResizeAxis ResizeAxis::mirrored(std::int64_t length) const {
  return {outputs, static_cast<double>(length) / step - offset - static_cast<double>(outputs), step, length - end,
          length - first};
}

ResizeAxis ResizeAxis::reduced(int factor) const {
  return {outputs, offset, step / factor, first / factor, (end + factor - 1) / factor};
}

ResizeAxis ResizeAxis::tight() const {
  return {outputs, offset, step, std::max<std::int64_t>(std::llround(centre_of(*this, 0) - radius_of(*this)), first),
          std::min<std::int64_t>(std::llround(centre_of(*this, outputs - 1) + radius_of(*this)), end)};
}

ResizeAxis ResizeAxis::from_first() const {
  return {outputs, offset - static_cast<double>(first) / step, step, 0, inputs()};
}

ResizedCrop center_crop_of(const ImageShape& image, std::int64_t height, std::int64_t width, double share) {
  const std::int64_t least_height = std::llround(static_cast<double>(height) / share);
  const std::int64_t least_width = std::llround(static_cast<double>(width) / share);
  // The image is scaled by `to` / `from`, which makes one of its sides just long enough.
  const bool fits_height = image.height * least_width <= image.width * least_height;
  const std::int64_t to = fits_height ? least_height : least_width;
  const std::int64_t from = fits_height ? image.height : image.width;
  const auto axis = [&](std::int64_t length, std::int64_t outputs) {
    const std::int64_t scaled = length * to / from;
    // Halves round to even, as in Python.
    const double offset = std::nearbyint(static_cast<double>(scaled - outputs) / 2);
    return ResizeAxis{outputs, offset, static_cast<double>(length) / static_cast<double>(scaled), 0, length};
  };
  return {axis(image.height, height), axis(image.width, width)};
}

Image resized(const Image& image, const ResizedCrop& crop) {
  const auto [channels, height, width] = image.shape;
  const std::vector<Taps> rows = taps_of(crop.rows);
  const std::vector<Taps> columns = taps_of(crop.columns);
  const std::int64_t left = columns.front().first;
  const std::int64_t right = columns.back().first + std::ssize(columns.back().weights);

  const ImageShape shape{channels, crop.rows.outputs, crop.columns.outputs};
  Image result{shape, std::vector<std::uint8_t>(shape.bytes())};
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

Image resized_bicubic(const Image& image, const ResizedCrop& crop) {
  const Image narrow = cubic_rows_transposed(image, crop.columns, crop.rows);
  return cubic_rows_transposed(narrow, crop.rows.from_first(), ResizeAxis::of_crop(0, narrow.shape.height, 1));
}

Image as_drawing(const Image& image, std::int64_t height, std::int64_t width) {
  Image result = average_rows_and_transpose(average_rows_and_transpose(image, width), height);
  for (std::uint8_t& value : result.pixels) value = 255 - value;
  return result;
}

}  // namespace halftone::detail
