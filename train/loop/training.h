// The entry points of the commands that train.
#pragma once

#include "train/report/report.h"
#include "train/setup/options.h"

namespace halftone::train {

struct Progress {
  std::int64_t epoch = 0;  ///< From 1.
  std::int64_t epochs = 0;
  std::int64_t step = 0;  ///< Includes the steps that AMP skipped.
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
  std::function<void(const std::string& split, std::int64_t batches_done, std::int64_t batches)> scoring;
  std::function<void(const Record&, const Headline&)> epoch_done;
  /// Asked on every rank after each epoch, unless it is empty.
  std::function<bool(const Record&)> wants_stop{};
};

/// Trains, and saves the run. After a signal to stop, the result has that `signal` and no score. A requeued Slurm job
/// resumes the run that it wrote, whatever the options say.
Outcome train_model(TrainOptions options, const TrainObserver& observer);

/// Trains at O0 to O3 in FP16 and at O2 in BF16 and FP8, each in a subfolder, and returns the report's path. A level
/// that overflows, runs out of memory or is too new for the card has an `error` in its result.
std::string compare_levels(TrainOptions options, const TrainObserver& observer,
                           const std::function<void(const Record&)>& level_done);

/// Trains for a few steps without saving anything, and measures the last ones.
NumericsReport inspect_numerics(const TrainOptions& options, const TrainObserver& observer);

}  // namespace halftone::train
