// Trades time for memory in a recording: a buffer that forward writes and backward reads is let go in between, and
// the launch that wrote it is repeated. It is the same launch on the same inputs, so no result changes by a bit.
#pragma once

#include <halftone/core/runtime.h>

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Recomputes what checkpointed modules keep inside, and then what `mode` finds cheap enough. `pinned` marks the
/// buffers that the step takes in or hands out.
void add_recomputation(Recording& recording, const std::vector<bool>& pinned, MemoryMode mode);

}  // namespace halftone::detail
