#pragma once

#include "train/recipe.h"
#include "train/record.h"

namespace halftone::train {

struct PredictOptions {
  std::string run;  ///< A run's folder, or with `weights` a model's name.
  std::string weights;
  std::vector<std::string> images;
  Execution execution;
  std::int64_t top = 3;
  bool logits = false;
};

/// Gives `each` a record for every image: its likeliest `classes`, or the `error` that kept it from being read.
void predict(const PredictOptions& options, const std::function<void(const Record&)>& each);

}  // namespace halftone::train
