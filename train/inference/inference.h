// The entry points of the commands that use a trained model.
#pragma once

#include "train/config/recipe.h"
#include "train/tasks/task.h"

namespace halftone::train {

struct EvalOptions {
  std::string run;
  std::string data;
  Execution execution;
  std::optional<std::int64_t> batch_size;
  ScanOptions scan;
  FewShotFlags few_shot;
  DetectorFlags detector;
  std::string out;  ///< As in Scoring.
};

/// Scores a finished run on the data's test split, or on all of it if it has none.
Record evaluate_run(const EvalOptions& options, const std::function<void(const std::string&)>& warn);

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
