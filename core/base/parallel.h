#pragma once

#include <cstdint>
#include <functional>

#include "core/base/threads.h"

namespace halftone::detail {

/// Splits [0, count) into one range for each thread, none shorter than `grain`, and calls body(begin, end) on each.
/// If calls throw, the exception of the earliest range is rethrown. Inside such a call, it makes one range.
void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body);

/// The cores that this process may use, or OMP_NUM_THREADS.
int thread_count();
/// The same, for tests to change.
Atomic<int>& thread_limit();

}  // namespace halftone::detail
