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

}  // namespace halftone::train
