// Chooses, by autotuning, how an LSTM's recurrence runs: as one persistent kernel (teams.h), or as a GEMM and a cell
// kernel for each time step.
#pragma once

#include "core/launch/kernel_launch.h"
#include "layers/rnn/recurrence.h"

namespace halftone::detail {

/// `bind` declares the pass's tensors, all but the lengths. The first time that a GPU meets a shape, its routes are
/// timed.
template <class Pass>
void run_recurrence(const LstmShape& shape, Device device, const Tensor& lengths,
                    const std::function<void(Launch<Recurrence<Pass>>&)>& bind);

}  // namespace halftone::detail
