// One launch that takes a layer through all its steps, forward or backward.
#pragma once

#include "core/gemm/gemm.h"
#include "layers/rnn/teams.h"

namespace halftone::detail {

template <class Pass>
struct Recurrence {
  Pass pass;
  /// With no teams, as always on a CPU, each time step is a library GEMM and then a kernel for the gates.
  Teams teams;
  Gemm product;
  /// The teams' workspace, or that of step_scratch_bytes().
  void* scratch = nullptr;

  bool is_persistent() const { return teams.count > 0; }
  void cpu() const;
  void gpu(GpuStream stream) const;
};

/// What each step multiplies, in one direction.
GemmProblem step_product(const LstmShape& shape, bool is_backward);
/// Room for that product, and then for the sums of a direction's biases.
int64_t step_scratch_bytes(const GemmProblem& product);

template <class Pass>
void run_sequences(const Pass& pass, const Teams& teams, GpuStream stream);

template <class Pass>
void run_teams(const Pass& pass, const Teams& teams, void* workspace, GpuStream stream);

}  // namespace halftone::detail
