// What a training run is asked to do.
#pragma once

#include <halftone/layers/size2d.h>

#include "train/base/record.h"
#include "train/config/data_source.h"
#include "train/config/recipe.h"

namespace halftone::train {

/// What is unset comes from the model's recipe.
struct TrainOptions {
  std::string model;
  std::string data;
  Execution execution;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;  ///< In place of epochs.
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> image_size;
  std::optional<double> lr;
  std::string optimizer;  ///< A Method's name, or empty.
  std::optional<std::int64_t> growth_interval;
  std::uint64_t seed = 0;
  std::string weights;  ///< A safetensors file to start from.
  std::vector<std::string> frozen_layers;
  std::vector<std::string> float_layers;
  bool pin_overflows = false;
  double ema = 0;  ///< The decay; 0 for no average.

  // For segmenters.
  std::string recipe;  ///< "cityscapes", "plain", or empty to go by the data's format.
  std::optional<Size2d> crop;
  bool auxiliary = false;
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> void_label;
  std::optional<std::int64_t> cache_bytes;

  FewShotFlags few_shot;
  DetectorFlags detector;

  std::string out;  ///< Empty for a new folder under runs/.
  bool overwrite = false;
  bool resume = false;  ///< Continues the run in `out`.
  std::optional<std::int64_t> stop_after;
  double checkpoint_seconds = 60;
};

/// Throws for an option that is not for this model.
DataRequest data_request(const TrainOptions& options);
Recipe recipe_with_overrides(const TrainOptions& options, const DataSplits& data);

/// The options under their flags' names, as a config file holds them, with the recipe's values filled in.
Record settings_of(const TrainOptions& options, const Recipe& recipe, std::int64_t steps);
/// Throws if resuming with the settings `now` would change the recipe. Precision and device may differ.
void require_same_run(const std::string& run, const Record& before, const Record& now);

}  // namespace halftone::train
