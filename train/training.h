// The one training loop.
#pragma once

#include "train/recipe.h"
#include "train/record.h"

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
  std::uint64_t seed = 0;
  std::string out;  ///< Empty for a new folder under runs/.
};

struct Progress {
  std::int64_t epoch = 0;  ///< From 1.
  std::int64_t epochs = 0;
  std::int64_t step = 0;  ///< Attempted so far.
  std::int64_t steps = 0;
  double loss = 0;  ///< The mean of this epoch's finite losses.
  double images_per_second = 0;
  double loss_scale = 1;
  double seconds_left = 0;
};

struct TrainObserver {
  std::function<void(const std::string&)> note;
  std::function<void(const std::string&)> warn;
  std::function<void(const Progress&)> progress;  ///< A few times a second at most.
  std::function<void(const Record&)> epoch_done;
};

/// Trains, saves the run, and returns its result.
Record train_model(const TrainOptions& options, const TrainObserver& observer);

}  // namespace halftone::train
