// Test-time augmentation.
#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct ViewOptions {
  bool flip = true;  ///< Each view is also taken mirrored, left to right.
  /// Unless it is 0, two more views are moved by so many pixels, up to the left and down to the right, and filled by
  /// reflection. Together they count as much as the one that is not moved.
  std::int64_t shift = 0;
};

/// The mean of a classifier's outputs over views of `images` [N, C, H, W], in FP32.
Tensor average_over_views(Module& model, const Tensor& images, const ViewOptions& options = {});

}  // namespace halftone
