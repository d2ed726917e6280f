// Runs a pass of kernels.h as a kernel of its own. blockIdx.x picks a range of channels, and blockIdx.y a part, which
// is every gridDim.y-th band of rows. All blocks thus move through memory together, and the end of one pass is still in
// L2 for the next. A block's threads form a grid [thread_rows, packs_per_block].
#pragma once

#include "core/kernels/start.cuh"
#include "layers/chain/kernels.h"

namespace halftone::detail {

/// Reduces `sums` over the block's thread rows. Only the threads of row 0 get the totals.
__device__ inline void add_across_thread_rows(float (&sums)[2][kPack], int packs, int thread_rows) {
  constexpr int kValues = 2 * kPack;
  // The extra column avoids bank conflicts in the reads below.
  __shared__ float shared[kValues][kChainBlockThreads + 1];
#pragma unroll
  for (int value = 0; value < kValues; ++value) shared[value][threadIdx.x] = sums[value / kPack][value % kPack];
  __syncthreads();
  for (int job = threadIdx.x; job < packs * kValues; job += kChainBlockThreads) {
    float* column = &shared[job % kValues][job / kValues];
    float total = 0;
#pragma unroll 8
    for (int thread_row = 0; thread_row < thread_rows; ++thread_row) total += column[thread_row * packs];
    *column = total;
  }
  __syncthreads();
#pragma unroll
  for (int value = 0; value < kValues; ++value) sums[value / kPack][value % kPack] = shared[value][threadIdx.x];
}

template <class Kernel, class Access>
__device__ __forceinline__ void walk_rows(const Kernel& kernel, int packs_per_block) {
  constexpr int kRows = Access::kGeneral ? 1 : rows_in_flight(sizeof(typename Access::Raw), Kernel::kLoadsPerRow);
  const int64_t rows = kernel.chain.rows;
  const int thread_rows = kChainBlockThreads / packs_per_block;
  const int thread_row = threadIdx.x / packs_per_block;
  const int pack = blockIdx.x * packs_per_block + threadIdx.x % packs_per_block;
  const bool has_work = thread_row < thread_rows && pack < kernel.chain.packs();
  const int band = thread_rows * kRows;
  const auto row_at = [rows](int64_t position) { return Kernel::kBackToFront ? rows - 1 - position : position; };

  await_earlier_kernels();
  int64_t start = int64_t{blockIdx.y} * band;
  typename Kernel::template Worker<Access> worker(kernel, has_work ? pack : 0);
  worker.start(worker.leading_of(worker.lead(row_at(lesser(start, rows - 1)))));
  int64_t rows_done = 0;
  for (; start + band <= rows; start += int64_t{gridDim.y} * band) {
    rows_done += band;
    if (!has_work) continue;
    decltype(worker.lead(0)) leads[kRows];
    decltype(worker.load(0)) loaded[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      leads[i] = worker.lead(row_at(start + i * thread_rows + thread_row));
      loaded[i] = worker.load(row_at(start + i * thread_rows + thread_row));
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      worker.use(row_at(start + i * thread_rows + thread_row), worker.leading_of(leads[i]), loaded[i]);
  }
  if (start < rows) {
    rows_done += rows - start;
#pragma unroll 1
    for (int64_t position = start + thread_row; has_work && position < rows; position += thread_rows) {
      const int64_t row = row_at(position);
      worker.use(row, worker.leading_of(worker.lead(row)), worker.load(row));
    }
  }

  worker.finish();
  if (kernel.partials == nullptr) return;
  add_across_thread_rows(worker.sums, packs_per_block, thread_rows);
  if (has_work && thread_row == 0) emit_partials(worker, blockIdx.y, static_cast<float>(rows_done));
}

/// In FP8 a pass has so few bytes to move that its branches would be what it waits for. So a norm, with a ReLU or
/// nothing after it, gets code of its own.
template <class Kernel>
__device__ __forceinline__ void walk_codes(const Kernel& kernel, int packs_per_block) {
  const ChainView& chain = kernel.chain;
  constexpr bool kSums = std::is_same_v<Kernel, ChainGradientSums>;
  const bool has_relu = chain.last.kind == ActivationKind::Relu;
  if (chain.norm == nullptr || chain.bias || chain.before_norm || (chain.last && !has_relu) ||
      (!kSums && kernel.partials != nullptr)) {
    return walk_rows<Kernel, Fp8Access>(kernel, packs_per_block);
  }
  Kernel known = kernel;
  __builtin_assume(known.chain.norm != nullptr);
  known.chain.bias = {};
  known.chain.before_norm = {};
  if constexpr (!kSums) known.partials = nullptr;
  if (!has_relu) {
    known.chain.last = {};
    return walk_rows<Kernel, Fp8Access>(known, packs_per_block);
  }
  known.chain.last = {ActivationKind::Relu};
  if constexpr (std::is_same_v<Kernel, ChainForward>) {
    if (!kernel.addend && kernel.mask == nullptr) {
      known.addend = {};
      known.mask = nullptr;
      return walk_rows<Kernel, Fp8Access>(known, packs_per_block);
    }
    if (!kernel.addend || kernel.mask == nullptr || kernel.addend_relu)
      return walk_rows<Kernel, Fp8Access>(kernel, packs_per_block);
    __builtin_assume(known.addend.data != nullptr);
    __builtin_assume(known.mask != nullptr);
    known.addend_relu = false;
  }
  walk_rows<Kernel, Fp8Access>(known, packs_per_block);
}

template <class Kernel, class Access>
__global__ void __launch_bounds__(kChainBlockThreads, kChainBlocksPerMultiprocessor)
    chain_pass(const HT_GRID_CONSTANT Kernel kernel, int packs_per_block) {
  if constexpr (Access::kCodes == Codes::All) {
    walk_codes(kernel, packs_per_block);
  } else {
    walk_rows<Kernel, Access>(kernel, packs_per_block);
  }
}

template <class Access, class Kernel>
void walk_on_gpu(const Kernel& kernel, GpuStream stream) {
  if (kernel.parts == 0) return;
  const int columns = ceil_div(kernel.chain.packs(), kMostPacksPerBlock);
  start_kernel(chain_pass<Kernel, Access>, {dim3(columns, kernel.parts), kChainBlockThreads}, stream, kernel,
               ceil_div(kernel.chain.packs(), columns));
}

}  // namespace halftone::detail
