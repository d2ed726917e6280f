#pragma once

#include "data/image.h"

namespace halftone::detail {

/// Scales the shorter side to `size` with an antialiased bilinear filter and keeps the central square, as
/// torchvision's Resize(size) and CenterCrop(size) do.
Image resize_and_crop(const Image& image, std::int64_t size);

}  // namespace halftone::detail
