// Constant folding, for a step whose weights never change.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// While this is set, the plans that this thread records take every tensor from outside the step as a constant, unless
/// the step writes it or is given it as an input.
bool& folds_constants();

/// Runs the launches that read only constants, and takes them out of the recording. Their results get lasting memory.
/// `pinned` marks the buffers of the step's inputs and outputs.
void fold_constants(Recording& recording, const std::vector<bool>& pinned);

}  // namespace halftone::detail
