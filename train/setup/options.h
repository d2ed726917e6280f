// What a training run is asked to do.
#pragma once

#include <halftone/layers/size2d.h>

#include "train/base/record.h"
#include "train/config/data_source.h"
#include "train/config/recipe.h"
#include "train/setup/augment_flags.h"

namespace halftone::train {

/// The parts of a recipe that are the same for every task. What is unset or empty stays as the recipe has it.
struct Controls {
  std::optional<double> weight_decay;
  std::string decay_on;  ///< "all" or "weights".
  std::string schedule;
  std::optional<std::int64_t> warmup;
  std::optional<double> backbone_lr;
  std::optional<std::int64_t> accumulate;
  std::optional<double> clip;
  std::optional<double> label_smoothing;
  std::vector<std::string> class_weights;  ///< "balanced", a number for each class, or CLASS=NUMBER for some.
  bool ohem = false;
  bool dice = false;
  bool no_flip = false;
  AugmentFlags augment;
};

/// What a caller of fit() has made already, in place of a registered model and a path.
struct Supplied {
  Module& model;
  Optimizer& optimizer;
  Recipe recipe;
  DataSplits data;
};

/// What is unset comes from the model's recipe.
struct TrainOptions {
  std::string model;
  std::string data;
  Supplied* supplied = nullptr;
  Execution execution;
  std::string recipe;  ///< "finetune", "imagenet", "cityscapes", "plain", or empty to go by the data's format.
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;  ///< In place of epochs.
  std::optional<std::int64_t> batch_size;
  std::optional<Size2d> image_size;
  std::optional<double> lr;
  std::string optimizer;  ///< As Recipe::use() takes it, or empty.
  Controls controls;
  std::optional<std::int64_t> growth_interval;
  std::uint64_t seed = 0;
  std::string weights;  ///< A safetensors file, a run or a model on the hub to start from.
  std::string backbone;
  std::optional<double> norm_eps;
  std::vector<std::string> frozen_layers;
  std::vector<std::string> float_layers;
  bool pin_overflows = false;
  double ema = 0;  ///< The decay; 0 for no average.
  bool skip_unreadable = false;
  std::vector<std::string> label_columns;

  double val_fraction = 0;
  std::int64_t eval_every = 1;
  std::int64_t patience = 0;  ///< In epochs; 0 never stops early.

  std::optional<Size2d> crop;
  std::optional<std::int64_t> cache_bytes;
  // For segmenters.
  bool auxiliary = false;
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> void_label;

  FewShotFlags few_shot;
  DetectorFlags detector;

  std::string out;  ///< Empty for a new folder under runs/.
  bool overwrite = false;
  bool resume = false;  ///< Continues the run in `out`.
  std::optional<std::int64_t> stop_after;
  double checkpoint_seconds = 60;

  /// The model's own, before any option is applied.
  const Recipe& model_recipe() const { return supplied != nullptr ? supplied->recipe : recipe_for(model); }
};

/// Where the weights are from the hub, gives the options that are unset the size and the crop of their config.
void take_hub_framing(TrainOptions& options);

/// Throws for an option that is not for this model.
DataRequest data_request(const TrainOptions& options);

/// The recipe under all options but the Controls. `data` may be empty.
Recipe recipe_with_overrides(const TrainOptions& options, const DataSplits& data);
/// Throws for a control that this recipe cannot follow.
void apply_controls(const Controls& controls, Recipe& recipe);
/// Also before `grow` has become the augmentation's `growth`, which needs the run's length.
bool has_augmentation(const Recipe& recipe);
/// The same before the data is open. False for options that are wrong, which the run itself reports.
bool has_augmentation(const TrainOptions& options);

}  // namespace halftone::train
