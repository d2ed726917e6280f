#pragma once

#include <halftone/core/checkpoint.h>

namespace halftone::detail {

/// A StopSignal for a run under a scheduler. Slurm sends SIGTERM twice at a time limit, so while one is alive only a
/// second SIGINT ends the process at once. SIGUSR1, the usual warning before that limit, is noted too, unless the
/// program ignores or handles it.
class BatchStopSignal : public StopSignal {
 public:
  BatchStopSignal();
  ~BatchStopSignal();
  BatchStopSignal(const BatchStopSignal&) = delete;
  BatchStopSignal& operator=(const BatchStopSignal&) = delete;
};

}  // namespace halftone::detail
