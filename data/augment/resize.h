#pragma once

#include "data/codecs/image.h"

namespace halftone::detail {

/// Scales the shorter side to `size` with an antialiased bilinear filter and keeps the central square, as
/// torchvision's Resize(size) and CenterCrop(size) do.
Image resize_and_crop(const Image& image, std::int64_t size);

/// Scales all of the image as Pillow's BOX filter does, and inverts it, so that white paper is 0 like a padding.
Image as_drawing(const Image& image, std::int64_t height, std::int64_t width);

}  // namespace halftone::detail
