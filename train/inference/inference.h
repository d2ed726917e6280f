// The entry points of the commands that use a trained model.
#pragma once

#include "train/inference/trained.h"
#include "train/loop/training.h"
#include "train/tasks/task.h"

namespace halftone::train {

struct EvalOptions {
  TrainedOptions trained;
  std::string data;
  std::string split;  ///< "train", "val", "test", or empty for the one that training scores.
  bool skip_unreadable = false;
  Execution execution;
  std::optional<std::int64_t> batch_size;
  ScanOptions scan;
  std::string out;  ///< As in Scoring.
};

/// Scores a run's weights. The outcome has only its result, its headline and its noun.
Outcome evaluate_run(const EvalOptions& options, const TrainObserver& observer);

struct PredictOptions {
  TrainedOptions trained;
  std::vector<std::string> inputs;  ///< Images, folders of them, and safetensors files with `inputs`.
  Execution execution;
  std::optional<std::int64_t> batch_size;
  Predicting wanted;
};

/// Gives `each` a record for every input: what the model's task makes of it, or the `error` that kept it from that.
void predict(const PredictOptions& options, const std::function<void(const Record&)>& each);

}  // namespace halftone::train
