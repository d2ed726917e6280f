// The fusion pass. Launches that have a program (describe.h) are merged, and run as kernels generated for them.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// `pinned` marks the buffers of the step's inputs and outputs. Buffers may be appended. If a kernel cannot be
/// compiled, the launches stay as they were recorded, with a warning.
void fuse(Recording& recording, const std::vector<bool>& pinned);

}  // namespace halftone::detail
