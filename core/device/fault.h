#pragma once

#include <halftone/core/dtype.h>

#include "core/kernels/fault.h"

namespace halftone::detail {

/// `message` must be a string literal.
Fault make_fault(Device device, const char* message);

/// A zeroed integer that kernels on `device` can write, and the host read without waiting. After thousands of calls
/// the oldest ones are handed out again.
volatile int* new_host_flag(Device device);

/// Throws, once, what a kernel that has already run reported, and always that the job has failed. Does not wait for the
/// device.
void throw_reported_fault();

}  // namespace halftone::detail
