#pragma once

#include <set>

#include "train/loop/learner.h"
#include "train/loop/step_timer.h"
#include "train/report/report.h"

namespace halftone::train {

/// What a run has logged and timed, and how that is saved in its folder along with the Learner's state. Every rank must
/// make the same calls, because a checkpoint gathers sharded state, but only rank 0 writes.
class RunState {
 public:
  RunState(Learner& learner, RunFolder& folder, const RunConfig& config, Record settings, Warn warn);

  void restore(const Checkpoint& checkpoint);
  /// Notes that the learner's weights are the best so far, by the scores of this entry of History::epochs.
  void keep_as_best(const Record& epoch);
  /// Writes the checkpoint, the best weights, the logs and the report, which opens with `status`.
  void save(const std::string& status);
  /// Also writes the latest weights, and says in run.json what they are and which layers they need in FP32.
  void publish(const std::string& status);
  void extend_logs();
  /// Turns a failed write into a warning. Stopping would lose the work since the last checkpoint, and the disk may have
  /// room again by the next.
  void tolerate_full_disk(const std::function<void()>& write);

  Outcome outcome;
  std::int64_t scored_steps = -1;     ///< When Outcome::scores were taken.
  Record timings = Record::object();  ///< `step_ms` and its parts, kept for a resume that takes no step.
  Learner::LossSum epoch_losses;      ///< Up to the latest entry of History::points.
  StepTimer timer;

 private:
  void write_checkpoint();
  void write_best();
  void write_logs_and_report(const std::string& status);

  Learner& learner_;
  RunFolder& folder_;
  const RunConfig& config_;
  RunDescription description_;  ///< As run.json has it.
  Record settings_;
  Warn warn_;
  StateDict best_weights_;  ///< On rank 0's host, so that they take none of the memory that a step was planned for.
  bool is_best_written_ = false;
  std::int64_t restored_steps_ = -1;
  std::set<std::string> disk_warnings_;
};

}  // namespace halftone::train
