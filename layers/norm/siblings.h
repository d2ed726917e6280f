// Finding the synchronised norms that can share a collective.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// A number that a norm shares with those called just before it, if its input depends on none of them. It is 0, for no
/// siblings, outside a recording and for a norm that trains no weight.
///
/// All ranks must find the same siblings, so this reads the tape and not the launches: a rank with an empty batch
/// leaves some launches out, but its tape is whole.
std::uint64_t siblings_of_norm(const Tensor& input, const Tensor& weight);

}  // namespace halftone::detail
