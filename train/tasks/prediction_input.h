// What every task's predictor does with an image, before and after the model.
#pragma once

#include "data/codecs/image.h"
#include "train/tasks/task.h"

namespace halftone::train {

/// Scales and crops the image as the run's training images were.
detail::Image at_run_size(const detail::Image& image, const RunDescription& run, const std::string& path);

/// A batch of this one image, in the run's channels and normalised as the run's were.
Tensor as_input(const detail::Image& image, const RunDescription& run);

void require_finite(const Tensor& scores, const std::string& path);

/// A Predictor's record, from one logit for each class.
Record likeliest_classes(const Tensor& logits, const std::vector<std::string>& class_names, const Predicting& wanted,
                         const std::string& path);

}  // namespace halftone::train
