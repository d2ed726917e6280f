#pragma once

#include <halftone/data/scenes.h>

#include "train/loop/options.h"
#include "train/tasks/task.h"

namespace halftone::train {

using Warn = std::function<void(const std::string&)>;

/// The run configuration: the opened data, and the recipe after the flags and the data's limits are applied.
struct RunConfig {
  RunConfig(const TrainOptions& options, const Warn& warn);

  std::int64_t images_per_step() const { return recipe.batch_size * (recipe.few_shot ? recipe.few_shot->images() : 1); }
  SceneOptions training_scenes(const TrainOptions& options, const Detecting& settings) const;

  const Task& task;
  DataSplits data;
  Recipe recipe;
  RunDescription run;
  std::int64_t steps_per_epoch = 0;
  std::int64_t steps = 0;
};

}  // namespace halftone::train
