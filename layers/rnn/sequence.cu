// Runs sequence_block.h on a GPU.
#include "core/kernels/gpu_block.cuh"
#include "core/kernels/start.cuh"
#include "layers/rnn/recurrence.h"
#include "layers/rnn/sequence_block.h"

namespace halftone::detail {
namespace {

struct SequenceGpu : GpuBlock {
  __device__ __forceinline__ static float shuffle_xor(float value, int bits) {
    return __shfl_xor_sync(~0U, value, bits);
  }
};

template <class Pass, class T, int kUnits>
__global__ void __launch_bounds__(kGates* kUnits, 2) run_sequence(const HT_GRID_CONSTANT Pass pass) {
  await_earlier_kernels();
  SequenceBlock<SequenceGpu, T, kUnits>(pass).run(pass);
}

}  // namespace

template <class Pass>
void run_sequences(const Pass& pass, const Teams& teams, GpuStream stream) {
  visit_sequence_variant(pass.dtype, teams.units, [&]<class T>(T* /*type*/, auto units) {
    start_kernel(run_sequence<Pass, T, decltype(units)::value>,
                 {dim3(teams.count), kGates * teams.units, teams.shared_bytes}, stream, pass);
  });
}

template void run_sequences(const LstmForward&, const Teams&, GpuStream);
template void run_sequences(const LstmBackward&, const Teams&, GpuStream);

}  // namespace halftone::detail
