#include "core/kernels/start.cuh"
#include "layers/conv/own/kernels.h"

namespace halftone::detail {
namespace {

constexpr int kThreads = 256;

/// A block takes kThreads / `lanes` groups of four weights, and each of a group's lanes every lanes-th split.
template <class T>
__global__ void __launch_bounds__(kThreads) sum_splits(const HT_GRID_CONSTANT SumSplits kernel, int lanes) {
  __shared__ float4 sums[kThreads];
  const int groups = kThreads / lanes;
  const int lane = threadIdx.x / groups;
  const int64_t group = int64_t{blockIdx.x} * groups + threadIdx.x % groups;
  const bool has_work = 4 * group < kernel.weights;
  float4 total{};
  const auto add = [&total](float4 more) {
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
  };
  if (has_work) {
#pragma unroll 4
    for (int split = lane; split < kernel.splits; split += lanes) {
      add(reinterpret_cast<const float4*>(kernel.split_sums + split * kernel.weights)[group]);
    }
  }
  sums[threadIdx.x] = total;
  __syncthreads();
  if (!has_work || lane != 0) return;
  for (int other = 1; other < lanes; ++other) add(sums[other * groups + threadIdx.x]);
  kernel.weight_grad.as<uint2>()[group] = {pair_of<T>(total.x, total.y), pair_of<T>(total.z, total.w)};
}

}  // namespace

void SumSplits::gpu(GpuStream stream) const {
  int lanes = 1;
  while (lanes < 16 && 8 * lanes < splits) lanes *= 2;
  const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(weights / 4, kThreads / lanes));
  start_kernel(weight_grad.dtype == DType::Float16 ? sum_splits<Float16> : sum_splits<BFloat16>, {blocks, kThreads},
               stream, *this, lanes);
}

}  // namespace halftone::detail
