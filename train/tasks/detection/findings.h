// A detector's output on the host, in the original image's pixels. A Finding is one detected object.
#pragma once

#include <halftone/models/detectors.h>

#include "data/sources/scene.h"

namespace halftone::train {

struct Finding {
  std::int64_t label = 0;
  double score = 0;
  detail::Rectangle box{};
  detail::PixelRuns mask{};
};

/// Resizes a square of mask probabilities to the box `corners`, and thresholds it at 0.5. As in torchvision, the square
/// is first padded with zeros, and the box is truncated to whole pixels.
detail::PixelRuns paste_mask(std::span<const float> square, std::span<const float> corners,
                             const detail::ImageShape& image);

/// From a batch of one image, which was scaled from `stored` to `scaled`. Waits for the device.
std::vector<Finding> findings_in(const models::Detections& found, const detail::ImageShape& scaled,
                                 const detail::ImageShape& stored);

}  // namespace halftone::train
