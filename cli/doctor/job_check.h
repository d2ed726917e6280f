// What `doctor` finds out about a job of several ranks. Every rank calls these together.
#pragma once

#include "train/base/record.h"

namespace halftone::train {

/// The job's "ranks", "machines" and "gpu", and the fewest "cpu_threads" of any rank.
Record describe_job();

/// Trains a small model with SyncBN on all ranks, and alone on their whole batch, and returns the largest difference
/// between the two's weights and statistics. All ranks throw if it is more than rounding explains.
double compare_with_one_rank();

/// As a ring all-reduce sees the way between the ranks.
struct Link {
  double latency_us = 0;     ///< Of a whole collective.
  double gb_per_second = 0;  ///< Through each rank, one way. NCCL's tests call it the bus bandwidth.

  /// For a collective in which each of so many ranks gives `bytes`.
  double milliseconds(bool is_all_reduce, double bytes, int ranks) const;
};

/// Times small and large all-reduces inside a captured step.
Link measure_link();

}  // namespace halftone::train
