// Runs element and row kernels on the GPU.
#pragma once

#include <cstring>

#include "core/kernels/generic.h"
#include "core/kernels/start.cuh"

namespace halftone::detail {

constexpr int kBlockThreads = 256;

struct WarpTeam {
  static constexpr int kSize = 32;
  __device__ static int lane() { return static_cast<int>(threadIdx.x % kSize); }

  template <class T, class Combine>
  __device__ static T reduce(T value, Combine combine) {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    constexpr int kWords = sizeof(T) / sizeof(unsigned);
#pragma unroll
    for (int distance = kSize / 2; distance > 0; distance /= 2) {
      unsigned words[kWords];
      memcpy(words, &value, sizeof(T));
#pragma unroll
      for (unsigned& word : words) word = __shfl_xor_sync(~0U, word, distance);
      T other;
      memcpy(&other, words, sizeof(T));
      value = combine(value, other);
    }
    return value;
  }
};

struct BlockTeam {
  static constexpr int kSize = kBlockThreads;
  __device__ static int lane() { return static_cast<int>(threadIdx.x); }

  template <class T, class Combine>
  __device__ static T reduce(T value, Combine combine) {
    constexpr int kWarps = kSize / WarpTeam::kSize;
    __shared__ alignas(T) char of_warps[kWarps][sizeof(T)];
    value = WarpTeam::reduce(value, combine);
    if (WarpTeam::lane() == 0) memcpy(of_warps[threadIdx.x / WarpTeam::kSize], &value, sizeof(T));
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      T other;
      memcpy(&other, of_warps[warp], sizeof(T));
      value = warp == 0 ? other : combine(value, other);
    }
    __syncthreads();
    return value;
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) each_element(const HT_GRID_CONSTANT Kernel kernel) {
  await_earlier_kernels();
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < kernel.count) kernel(index);
}

template <class Kernel, class Team>
__global__ void __launch_bounds__(kBlockThreads) each_row(const HT_GRID_CONSTANT Kernel kernel) {
  await_earlier_kernels();
  const int64_t index = (int64_t{blockIdx.x} * kBlockThreads + threadIdx.x) / Team::kSize;
  if (index < kernel.count) kernel.row(index, Team{});
}

inline KernelShape shape_for(int64_t threads) {
  return {static_cast<unsigned>(ceil_div<int64_t>(threads, kBlockThreads)), kBlockThreads};
}

template <class Kernel>
void run_elements_on_gpu(const Kernel& kernel, GpuStream stream) {
  if (kernel.count > 0) start_kernel(each_element<Kernel>, shape_for(kernel.count), stream, kernel);
}

/// The shortest row that gets a whole warp. Few rows cannot hide a lone thread's load latency, so they get one sooner,
/// and likewise a whole block.
template <class Kernel>
constexpr int64_t kShortestSharedRow = WarpTeam::kSize;
template <class Kernel>
requires(Kernel::kHasFewRows) constexpr int64_t kShortestSharedRow<Kernel> = 2;

template <class Kernel>
void run_rows_on_gpu(const Kernel& kernel, GpuStream stream) {
  if (kernel.count == 0) return;
  if constexpr (requires { Kernel::kHasLongRows; }) {
    constexpr int64_t kShortestBlockRow = kShortestSharedRow<Kernel> < WarpTeam::kSize ? 256 : 4096;
    if (kernel.length >= kShortestBlockRow)
      return start_kernel(each_row<Kernel, BlockTeam>, shape_for(kernel.count * BlockTeam::kSize), stream, kernel);
  }
  if (kernel.length < kShortestSharedRow<Kernel>) {
    start_kernel(each_row<Kernel, SoloTeam>, shape_for(kernel.count), stream, kernel);
  } else {
    start_kernel(each_row<Kernel, WarpTeam>, shape_for(kernel.count * WarpTeam::kSize), stream, kernel);
  }
}

}  // namespace halftone::detail

// Use these inside namespace halftone::detail.
#define HT_GPU_ELEMENT_KERNEL(Kernel) template void run_elements_on_gpu(const Kernel&, GpuStream)
#define HT_GPU_ROW_KERNEL(Kernel) template void run_rows_on_gpu(const Kernel&, GpuStream)
