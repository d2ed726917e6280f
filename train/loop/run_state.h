#pragma once

#include <set>

#include "train/loop/learner.h"
#include "train/loop/step_timer.h"
#include "train/report/report.h"
#include "train/run/run_folder.h"

namespace halftone::train {

/// What a run has logged and timed, and how that is saved in its folder along with the Learner's state. Every rank must
/// make the same calls, because a checkpoint gathers sharded state, but only rank 0 writes.
class RunState {
 public:
  RunState(Learner& learner, RunFolder& folder, Record settings, Warn warn)
      : learner_(learner), folder_(folder), settings_(std::move(settings)), warn_(std::move(warn)) {}

  void restore(const Checkpoint& checkpoint);
  /// Writes the checkpoint, the logs and the report, which opens with `status`.
  void save(const std::string& status);
  /// Writes the checkpoint and the final weights, and lists in run.json the layers that they need in FP32.
  void publish(RunDescription run);
  void extend_logs();
  /// Turns a failed write into a warning. Stopping would lose the work since the last checkpoint, and the disk may have
  /// room again by the next.
  void tolerate_full_disk(const std::function<void()>& write);

  Outcome outcome;
  Learner::LossSum epoch_losses;  ///< Up to the latest entry of History::points.
  StepTimer timer;

 private:
  void write_checkpoint();

  Learner& learner_;
  RunFolder& folder_;
  Record settings_;
  Warn warn_;
  std::int64_t checkpointed_steps_ = -1;
  std::set<std::string> disk_warnings_;
};

}  // namespace halftone::train
