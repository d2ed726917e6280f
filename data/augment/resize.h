// Scaling images on the host, and the geometry of a resized crop, which the device shares.
#pragma once

#include "data/codecs/image.h"

namespace halftone::detail {

/// How an antialiased bilinear filter samples one axis of an image. Output i is centred at (offset + i + 0.5) * step,
/// where input j covers [j, j + 1). Only inputs from `first` to before `end` count.
struct ResizeAxis {
  std::int64_t outputs = 0;
  double offset = 0;
  double step = 1;
  std::int64_t first = 0;
  std::int64_t end = 0;

  /// Crops first, and then scales.
  static ResizeAxis of_crop(std::int64_t start, std::int64_t length, std::int64_t outputs);

  /// The same samples in reverse order, from an image of this length that is stored mirrored.
  ResizeAxis mirrored(std::int64_t length) const;
  /// The same samples from an image that is smaller by this factor, with its length rounded up.
  ResizeAxis reduced(int factor) const;
  /// Without the inputs that no output reads.
  ResizeAxis tight() const;
  /// The same samples from an image that starts at `first`.
  ResizeAxis from_first() const;
  std::int64_t inputs() const { return end - first; }
};

struct ResizedCrop {
  ResizeAxis rows;
  ResizeAxis columns;
};

/// Scales an image until `height` and `width` are at most `share` of its sides, and keeps its centre. For a square that
/// is torchvision's Resize(height / share) and CenterCrop(height).
ResizedCrop center_crop_of(const ImageShape& image, std::int64_t height, std::int64_t width, double share = 1);

Image resized(const Image& image, const ResizedCrop& crop);
/// With Pillow's bicubic filter and its roundings.
Image resized_bicubic(const Image& image, const ResizedCrop& crop);
inline Image resize_and_crop(const Image& image, std::int64_t height, std::int64_t width, double share = 1,
                             bool bicubic = false) {
  return (bicubic ? resized_bicubic : resized)(image, center_crop_of(image.shape, height, width, share));
}

/// Scales all of the image as Pillow's BOX filter does, and inverts it, so that white paper is 0 like a padding.
Image as_drawing(const Image& image, std::int64_t height, std::int64_t width);

}  // namespace halftone::detail
