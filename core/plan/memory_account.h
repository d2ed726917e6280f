// Splits a plan's peak memory by category and by layer.
#pragma once

#include <halftone/core/memory_report.h>

#include "core/launch/recorder.h"
#include "core/plan/packing.h"

namespace halftone::detail {

/// `lifetimes` has an entry for each buffer. Those that start before the first launch are the step's inputs. They
/// count twice, because the plan copies the caller's tensors into the arena.
MemoryReport account_memory(const Recording& recording, const std::vector<Lifetime>& lifetimes, int64_t arena_bytes);

}  // namespace halftone::detail
