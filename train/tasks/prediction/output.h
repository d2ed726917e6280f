// The files that predictions are written to, and colouring an image with what a model has found in it.
#pragma once

#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <numbers>

#include "train/tasks/prediction/input.h"

namespace halftone::train {

/// Where predictions are written.
class OutputFolder {
 public:
  /// Creates it. An empty path means "predictions".
  explicit OutputFolder(const std::string& path);

  /// Returns the stem for an input's output files. Throws if another input already has that stem.
  std::string claim_name(const PredictionInput& input);
  std::string path_of(const std::string& file) const { return path_ / file; }
  /// Cityscapes' evaluator wants exactly one file whose name starts with the frame's, so the overlay's does not.
  std::string overlay_path(const std::string& name) const { return path_of("overlay_" + name + ".png"); }

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string> image_by_name_;
};

using Color = std::array<std::uint8_t, 3>;

/// Steps of the golden ratio around the circle of hues keep any number of them apart.
inline Color distinct_color(std::size_t number) {
  Color color;
  for (int c = 0; c < 3; ++c) {
    const double turns = static_cast<double>(number) * std::numbers::phi + c / 3.0;
    color[c] = static_cast<std::uint8_t>(128 + 127 * std::cos(2 * std::numbers::pi * turns));
  }
  return color;
}

inline detail::Image in_rgb(const detail::Image& image) {
  detail::Image rgb{{3, image.shape.height, image.shape.width}, std::vector<std::uint8_t>(3 * image.shape.pixels())};
  detail::copy_pixels(image, 3, rgb.pixels.data());
  return rgb;
}

inline void tint(detail::Image& rgb, std::int64_t pixel, const Color& color) {
  std::uint8_t* values = &rgb.pixels[3 * pixel];
  for (int c = 0; c < 3; ++c) values[c] = static_cast<std::uint8_t>((values[c] + color[c]) / 2);
}

}  // namespace halftone::train
