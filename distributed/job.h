// This process's part in a job: its communicators, from joining to leaving.
#pragma once

#include <halftone/distributed/distributed.h>

#include "core/comm/collective.h"

namespace halftone::detail {

/// Joins if need be. Null if the process is in no job.
Communicator* joined_world();

/// This rank's group of `size` consecutive ranks. All ranks must ask for it together.
Communicator& group_of(int size);

/// Waits for every rank to leave. A process that exits with status 0 does this by itself; one that exits otherwise
/// without it fails the job.
void leave_job();

}  // namespace halftone::detail
