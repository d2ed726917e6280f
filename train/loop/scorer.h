#pragma once

#include "train/setup/run_config.h"

namespace halftone::train {

using SplitProgress = std::function<void(const std::string& split, std::int64_t batches_done, std::int64_t batches)>;

/// Scores a model on a run's scored split and on its validation split.
class Scorer {
 public:
  Scorer(const TrainOptions& options, const RunConfig& config, Module& model, SplitProgress progress);

  /// The scored split's record. A validation split's keys are added after "val_", also where both are one split.
  Record run();

  /// The split that picks the best epoch, and the key of its headline score.
  std::string deciding_split() const { return validates_ ? "val" : split_; }
  std::string deciding_key() const { return (validates_ ? "val_" : "") + headline_key_; }

 private:
  Record run(Evaluator& evaluator, const std::string& split) const;

  std::string split_;
  std::string headline_key_;
  bool validates_;
  std::unique_ptr<Evaluator> scored_;
  std::unique_ptr<Evaluator> validation_;  ///< Null unless that is a split of its own.
  SplitProgress progress_;
};

}  // namespace halftone::train
