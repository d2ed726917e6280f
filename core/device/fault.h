// The host's side of the errors that kernels report: see core/kernels/fault.h.
#pragma once

#include <halftone/core/dtype.h>

#include <memory>

#include "core/device/context.h"

namespace halftone::detail {

/// Where the kernels that this thread queues report.
volatile FaultSlot* fault_slot(Device device);

/// Zeroed integers that kernels on `device` can write, and the host read without waiting.
std::shared_ptr<volatile int[]> new_host_flags(Device device, int count);

/// Once the process has joined a job, this throws if the job has failed.
inline Atomic<void (*)()> check_job;

enum class Waited : std::uint8_t { ForNothing, ForThisThread, ForAllThreads };

/// Throws, once, what a kernel that has already run reported, and always that the job has failed. It looks at this
/// thread's kernels and those whose results it has taken; after a wait for all threads, also at those of threads that
/// have ended. It does not wait for the device itself.
void throw_reported_fault(Waited waited = Waited::ForNothing);

}  // namespace halftone::detail
