#pragma once

#include "train/tasks/prediction/output.h"
#include "train/tasks/segmentation/scanner.h"

namespace halftone::train {

/// Writes an image's labels, and the image with their colours over it.
class MaskPredictor {
 public:
  MaskPredictor(Module& model, const RunDescription& run, const Predicting& wanted);

  /// The paths of the `labels` and the `overlay`, and the `classes` that cover the most of the image.
  Record operator()(const PredictionInput& input);

 private:
  RunDescription run_;
  Scanner scanner_;
  std::int64_t top_;
  OutputFolder folder_;
  bool is_cityscapes_;
};

}  // namespace halftone::train
