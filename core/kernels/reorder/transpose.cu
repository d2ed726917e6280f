#include "core/kernels/reorder/transpose.h"
#include "core/kernels/start.cuh"

namespace halftone::detail {
namespace {

constexpr int kTile = 64;
constexpr int kThreads = 256;

/// Each thread moves kWidth words at a time, which must divide both the rows and the columns.
template <class Word, int kWidth>
__global__ void __launch_bounds__(kThreads) transpose_tiles(const HT_GRID_CONSTANT Transpose kernel) {
  struct alignas(sizeof(Word) * kWidth) Group {
    Word word[kWidth];
  };
  constexpr int kGroups = kTile / kWidth;
  // Four bytes of padding in each row avoid bank conflicts when a column is read.
  __shared__ Word tile[kTile][kTile + 4 / sizeof(Word)];

  await_earlier_kernels();
  const int64_t rows = kernel.rows;
  const int64_t columns = kernel.columns;
  const auto tiles_across = static_cast<unsigned>(ceil_div<int64_t>(columns, kTile));
  const auto tiles_down = static_cast<unsigned>(ceil_div<int64_t>(rows, kTile));
  const int64_t left = int64_t{blockIdx.x % tiles_across} * kTile;
  const int64_t top = int64_t{blockIdx.x / tiles_across % tiles_down} * kTile;
  const int64_t start = blockIdx.x / tiles_across / tiles_down * rows * columns;
  const int along = threadIdx.x % kGroups * kWidth;

#pragma unroll
  for (int pass = 0; pass < kTile * kGroups / kThreads; ++pass) {
    const int line = pass * (kThreads / kGroups) + threadIdx.x / kGroups;
    if (top + line < rows && left + along < columns) {
      const auto group =
          *reinterpret_cast<const Group*>(kernel.input.as<Word>() + start + (top + line) * columns + left + along);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) tile[line][along + i] = group.word[i];
    }
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < kTile * kGroups / kThreads; ++pass) {
    const int line = pass * (kThreads / kGroups) + threadIdx.x / kGroups;
    if (left + line < columns && top + along < rows) {
      Group group;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) group.word[i] = tile[along + i][line];
      *reinterpret_cast<Group*>(kernel.output.as<Word>() + start + (left + line) * rows + top + along) = group;
    }
  }
}

template <class Word>
void transpose_words(const Transpose& kernel, GpuStream stream) {
  constexpr int kWide = 16 / sizeof(Word);
  const auto blocks = static_cast<unsigned>(kernel.batches * ceil_div<int64_t>(kernel.rows, kTile) *
                                            ceil_div<int64_t>(kernel.columns, kTile));
  if (kernel.rows % kWide == 0 && kernel.columns % kWide == 0 && is_pack_aligned(kernel.input.data) &&
      is_pack_aligned(kernel.output.data)) {
    start_kernel(transpose_tiles<Word, kWide>, {blocks, kThreads}, stream, kernel);
  } else {
    start_kernel(transpose_tiles<Word, 1>, {blocks, kThreads}, stream, kernel);
  }
}

}  // namespace

void Transpose::gpu(GpuStream stream) const {
  size_of(input.dtype) == 2 ? transpose_words<std::uint16_t>(*this, stream)
                            : transpose_words<std::uint32_t>(*this, stream);
}

}  // namespace halftone::detail
