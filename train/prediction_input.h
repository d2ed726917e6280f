// What every task's predictor does with an image, before and after the model.
#pragma once

#include "data/image.h"
#include "train/run_description.h"

namespace halftone::train {

/// A batch of this one image, in the run's channels and normalised as the run's were.
Tensor as_input(const detail::Image& image, const RunDescription& run);

/// `path` names the image.
void require_finite(const Tensor& scores, const std::string& path);

}  // namespace halftone::train
