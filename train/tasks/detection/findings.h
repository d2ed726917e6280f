// A detector's answers on the host, in the pixels of the image as it is stored.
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

/// Where a square of probabilities, stretched over the box `corners`, is above a half. As in torchvision, the square
/// first gets a border of 0, and the box whole pixels.
detail::PixelRuns paste_mask(std::span<const float> square, std::span<const float> corners,
                             const detail::ImageShape& image);

/// From a batch of one image, which was scaled from `stored` to `scaled`. Waits for the device.
std::vector<Finding> findings_in(const models::Detections& found, const detail::ImageShape& scaled,
                                 const detail::ImageShape& stored);

}  // namespace halftone::train
