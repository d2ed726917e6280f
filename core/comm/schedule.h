// Passes that shorten a distributed step's waits for its collectives.
//
// Each rank plans its step alone, for its own shapes, and all must arrive at the same collectives in the same order. So
// these passes never go by a launch's time or by the size of an activation.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Makes one collective of those of sibling norms (see Collective::siblings), such as a residual block's last norm and
/// its shortcut's. The earlier one moves down to the later, and what depends on it moves below both. It comes before
/// hoist_early_launches(), and leaves a step alone that has no early collective, so that turning the overlap off
/// keeps the recorded order.
void merge_sibling_collectives(Recording& recording);

/// A smaller piece would take mostly latency.
constexpr int64_t kSmallestPieceBytes = 512 << 10;

/// Collectives run one at a time, so a synchronised norm's backward would wait for the whole gradient bucket before it.
/// This cuts such a bucket into pieces, and starts one behind each of the following norms' collectives, where it has
/// until the next norm to end. It comes after hoist_early_launches().
void interleave_buckets_with_norms(Recording& recording);

}  // namespace halftone::detail
