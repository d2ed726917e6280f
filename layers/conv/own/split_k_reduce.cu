#include "core/kernels/start.cuh"
#include "layers/conv/own/kernels.h"

namespace halftone::detail {
namespace {

constexpr int kThreads = 256;

/// `ways` threads share a float4 of weights. Each sums every ways-th split, and the first then adds up their sums.
template <class T>
__global__ void __launch_bounds__(kThreads) split_k_reduce(const HT_GRID_CONSTANT SplitKReduce kernel, int ways) {
  __shared__ float4 sums[kThreads];
  const int groups = kThreads / ways;
  const int way = threadIdx.x / groups;
  const int64_t group = int64_t{blockIdx.x} * groups + threadIdx.x % groups;
  const bool has_work = 4 * group < kernel.weights;
  float4 total{};
  const auto add = [&total](float4 more) {
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
  };
  await_earlier_kernels();
  if (has_work) {
#pragma unroll 4
    for (int split = way; split < kernel.split_k; split += ways) {
      add(reinterpret_cast<const float4*>(kernel.split_k_partials + split * kernel.weights)[group]);
    }
  }
  sums[threadIdx.x] = total;
  __syncthreads();
  if (!has_work || way != 0) return;
  for (int other = 1; other < ways; ++other) add(sums[other * groups + threadIdx.x]);
  if constexpr (std::is_same_v<T, float>) {
    kernel.weight_grad.as<float4>()[group] = total;
  } else {
    kernel.weight_grad.as<uint2>()[group] = {pair_of<T>(total.x, total.y), pair_of<T>(total.z, total.w)};
  }
}

}  // namespace

void SplitKReduce::gpu(GpuStream stream) const {
  int ways = 1;
  while (ways < 16 && 8 * ways < split_k) ways *= 2;
  const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(weights / 4, kThreads / ways));
  visit_floating(weight_grad.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(split_k_reduce<T>, {blocks, kThreads}, stream, *this, ways);
  });
}

}  // namespace halftone::detail
