// Launches the kernels of AugmentOptions for one batch.
#pragma once

#include <halftone/core/tensor.h>

#include "data/augment/draws.h"

namespace halftone::detail {

struct PhotoPasses {
  int64_t count = 0;  ///< Of images.
  BatchSize size;
  Tensor block;  ///< A PhotoRecord every `record_bytes`, and then the pixels that were uploaded.
  int64_t record_bytes = 0;

  // These give UInt8 [N, H, W, C].
  Tensor resized(const Tensor& decoded) const;
  Tensor edited(Tensor images, int rounds) const;
  /// Takes and gives FP32 [N, C, H, W], channels-last.
  Tensor erased_and_mixed(const Tensor& images, const Mixing& mixing) const;
};

}  // namespace halftone::detail
