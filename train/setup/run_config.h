#pragma once

#include "train/setup/options.h"
#include "train/setup/pretrained.h"
#include "train/tasks/task.h"

namespace halftone::train {

/// What a resumed run has settled already, and keeps even if its data has changed a little.
struct Resumed {
  RunDescription run;
  std::int64_t batch_size = 0;
  std::optional<std::int64_t> steps_per_epoch;  ///< Unset without a checkpoint, when the run starts over.
};

/// The run configuration: the opened data, and the recipe after the flags and the data's limits are applied.
struct RunConfig {
  RunConfig(const TrainOptions& options, const Warn& warn, const std::optional<Resumed>& resumed = {});
  /// Without data, for planning a step.
  RunConfig(Recipe whole_recipe, RunDescription described);

  std::int64_t images_per_step() const {
    return recipe.accumulate * recipe.batch_size * (recipe.few_shot ? recipe.few_shot->images() : 1);
  }
  /// If the splits would make the scores look too good.
  void warn_of_scores(const TrainOptions& options, const Warn& warn) const;
  Feeding feeding(const TrainOptions& options) const;

  DataSplits data;
  Recipe usual_recipe;  ///< Before the Controls.
  Recipe recipe;
  RunDescription run;
  std::optional<Pretrained> pretrained;  ///< Unset where a checkpoint replaces them.
  std::vector<double> class_weights;
  /// The one that the run began with. The recipe's is lower if the set has since shrunk below it.
  std::int64_t planned_batch_size = 0;
  std::int64_t steps_per_epoch = 1;
  std::int64_t steps = 1;

 private:
  void describe_new_run(const TrainOptions& options);
  void choose_framing(const TrainOptions& options);
  void fit_recipe_to_data(const TrainOptions& options, const Warn& warn);
  void warn_of_augmentation(const Warn& warn) const;
  void count_steps(const TrainOptions& options, const std::optional<Resumed>& resumed, const Warn& warn);
};

/// Passes the data's warnings on, and names the files that were skipped.
void warn_of_data(const DataSplits& data, const Warn& warn);

}  // namespace halftone::train
