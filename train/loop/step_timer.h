#pragma once

#include <halftone/core/runtime.h>

#include <utility>

#include "train/base/stopwatch.h"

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

}  // namespace halftone::train
