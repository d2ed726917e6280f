#pragma once

#include "train/config/recipe.h"
#include "train/tasks/task.h"

namespace halftone::train {

struct PredictOptions {
  std::string run;  ///< A run's folder, or with `weights` a model's name.
  std::string weights;
  std::vector<std::string> images;
  Execution execution;
  Predicting wanted;
  DetectorFlags detector;
};

/// Gives `each` a record for every image: what the model's task makes of it, or the `error` that kept it from that.
void predict(const PredictOptions& options, const std::function<void(const Record&)>& each);

}  // namespace halftone::train
