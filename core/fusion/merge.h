// Merging two programs into one.
#pragma once

#include <optional>

#include "core/fusion/program.h"

namespace halftone::detail::fusion {

/// A program that does what `first` and then `second` do, with all their stores, and that takes what `first` stores
/// straight from its instructions. Empty if no point could do its share without waiting for another.
///
/// The iteration spaces are lined up by the memory that both use, so reshapes and permutes between them cost nothing.
/// One space may have dimensions that the other lacks, and the smaller program is then repeated along them.
std::optional<Program> merge(Program first, Program second);

}  // namespace halftone::detail::fusion
