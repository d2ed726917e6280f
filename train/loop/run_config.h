#pragma once

#include <halftone/data/scenes.h>

#include "train/loop/options.h"
#include "train/tasks/task.h"

namespace halftone::train {

using Warn = std::function<void(const std::string&)>;

/// A run's data, and its recipe as far as the data allows it.
struct RunConfig {
  RunConfig(const TrainOptions& options, const Warn& warn);

  std::int64_t images_per_step() const { return recipe.batch_size * (recipe.few_shot ? recipe.few_shot->images() : 1); }
  /// For a detector.
  SceneOptions training_scenes(const TrainOptions& options, const Detecting& settings) const;

  const Task& task;
  DataSplits data;
  Recipe recipe;
  RunDescription run;
  std::int64_t steps_per_epoch = 0;
  std::int64_t steps = 0;
};

}  // namespace halftone::train
