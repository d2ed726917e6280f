#pragma once

#include "train/tasks/detection/findings.h"
#include "train/tasks/prediction/output.h"
#include "train/tasks/task.h"

namespace halftone::train {

/// Draws an image's boxes and masks over it.
class ObjectPredictor {
 public:
  ObjectPredictor(models::Detector& model, const Detecting& settings, const RunDescription& run,
                  const Predicting& wanted);

  /// The `objects`, the best first, and the path of the `overlay`.
  Record operator()(const PredictionInput& input);

 private:
  models::Detector& model_;
  std::vector<std::string> class_names_;
  SceneOptions options_;
  double least_score_;
  OutputFolder folder_;
};

}  // namespace halftone::train
