// A model with its weights, ready for inference.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

/// Which weights to use, and what may differ from their training.
struct TrainedOptions {
  std::string run;       ///< A run's folder, or with `weights` a model's name.
  std::string weights;   ///< A file that has no run folder, or a model on the hub.
  std::string backbone;  ///< For such weights.
  bool best = false;
  std::optional<double> norm_eps;
  FewShotFlags few_shot;
  DetectorFlags detector;
};

struct Trained {
  /// `score_threshold`, from 0 to 1, replaces a detector's own.
  Trained(const TrainedOptions& options, const Execution& execution, std::optional<double> score_threshold = {});

  const Recipe* recipe = nullptr;
  RunDescription run;
  std::optional<std::int64_t> steps;  ///< After which the weights were taken, where that is known.
  std::unique_ptr<Module> model;      ///< In eval mode, at the execution's level.
};

}  // namespace halftone::train
