#pragma once

#include "layers/chain/fp8_call.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// Nothing on a CPU and in deterministic mode, where nothing is timed, and zeros for a problem that is too small to
/// time.
std::optional<Fp8Times> time_with_fp8(const Fp8Call& call, const ConvProblem& problem, Device device,
                                      bool has_data_gradient);

}  // namespace halftone::detail
