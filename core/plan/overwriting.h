#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Lets each launch that allows it (LaunchRecord::overwrite) put its result in its input's buffer, if nothing reads
/// that input afterwards. `pinned` marks the step's inputs and outputs.
void overwrite_dead_inputs(Recording& recording, const std::vector<bool>& pinned);

}  // namespace halftone::detail
