#pragma once

#include <halftone/core/runtime.h>

#include <set>
#include <utility>

#include "train/base/stopwatch.h"
#include "train/loop/learner.h"
#include "train/report/report.h"

namespace halftone::train {

/// Times the training steps. They run asynchronously, so they are timed in groups, between two waits for the device.
struct StepTimer {
  struct Span {
    double steps = 0;
    double seconds = 0;
  };

  /// Waits for the queued steps, and adds their time to the totals.
  void flush() {
    synchronize();
    const double seconds = std::exchange(since_flush, {}).seconds();
    const auto steps = static_cast<double>(std::exchange(queued_steps, 0));
    run_seconds += seconds;
    epoch_seconds += seconds;
    if (steps == 0 || !std::exchange(is_warm, true)) return;
    step_seconds = steady.steps == 0 ? seconds / steps : 0.8 * step_seconds + 0.2 * seconds / steps;
    for (Span* span : {&steady, &steady_in_epoch}) *span = {span->steps + steps, span->seconds + seconds};
  }

  Stopwatch since_flush;  ///< Restarting it leaves the time so far out of the totals.
  std::int64_t queued_steps = 0;
  double run_seconds = 0;  ///< Of training and evaluation, including the time before a resume.
  double epoch_seconds = 0;
  bool is_warm = false;  ///< The figures below leave out the first group, which pays for capture and autotuning.
  Span steady;
  Span steady_in_epoch;
  double step_seconds = 1;  ///< A moving average.
};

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
