// Activation recomputation (rematerialisation), as a pass over a recording. A buffer that forward writes and backward
// reads is freed in between, and the launch that wrote it is repeated. It is the same launch on the same inputs, so no
// result changes by a bit.
#pragma once

#include <halftone/core/runtime.h>

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Recomputes the buffers inside checkpointed modules, and then those that `mode` finds cheap enough. `pinned` marks
/// the step's inputs and outputs, which are never recomputed.
void add_recomputation(Recording& recording, const std::vector<bool>& pinned, MemoryMode mode);

}  // namespace halftone::detail
