// Whether a batch norm should work by moments (algebra.h), or from its convolution's stored output.
#pragma once

#include <halftone/core/tensor.h>

#include <optional>

#include "layers/conv/problem.h"

namespace halftone::detail {

/// On a GPU both ways are timed, forward and backward, the first time that a problem is large enough to gain.
/// FP8 goes by a forecast.
bool prefers_moments(const ConvProblem& problem, Device device, bool is_fp8 = false);

/// For tests, which set it while no other thread runs: the answer for every problem that allows both ways.
std::optional<bool>& forced_moments();

}  // namespace halftone::detail
