#pragma once

#include "layers/chain/fp8_call.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// Whether FP8 clearly shortens the layer's passes, together with those of the chains around it. True on a CPU and in
/// deterministic mode, where nothing is timed, and false for a problem that is too small to time.
bool is_faster_in_fp8(const Fp8Call& call, const ConvProblem& problem, Device device, bool has_data_gradient);

}  // namespace halftone::detail
