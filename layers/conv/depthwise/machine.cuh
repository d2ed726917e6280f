// The GPU as the depthwise thread blocks see it. Cards before sm_75 are never given these kernels.
#pragma once

#include "core/kernels/barrier.cuh"
#include "core/kernels/gpu_block.cuh"
#include "core/kernels/start.cuh"
#include "core/kernels/tensor_core.cuh"
#include "layers/conv/depthwise/tile_block.h"
#include "layers/conv/own/box_map.h"

namespace halftone::detail {

struct DepthwiseGpu : GpuBlock {
  using Map = CUtensorMap;
#if __CUDA_ARCH__ >= 900
  static constexpr bool kHasTma = true;

  __device__ __forceinline__ static void init_mbarrier(char* box) { Barrier{address_of(box)}.init(1); }
  __device__ __forceinline__ static void expect_bytes(char* box, int bytes) {
    Barrier{address_of(box)}.expect_bytes(bytes);
  }
  __device__ __forceinline__ static void await(char* box, int parity) { Barrier{address_of(box)}.wait(parity); }
  __device__ __forceinline__ static void fence_proxy_async() { detail::fence_proxy_async(); }

  __device__ __forceinline__ static void load_box(char* target, const Map& map, int channel, const TileRegion& at,
                                                  char* box) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
        "[%2];" ::"r"(address_of(target)),
        "l"(&map), "r"(address_of(box)), "r"(channel), "r"(at.origin_x), "r"(at.origin_y), "r"(at.origin_image)
        : "memory");
  }
  __device__ __forceinline__ static void store_box(const char* source, const Map& map, int channel,
                                                   const TileRegion& at) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];\n"
        "cp.async.bulk.commit_group;" ::"r"(address_of(source)),
        "l"(&map), "r"(channel), "r"(at.origin_x), "r"(at.origin_y), "r"(at.origin_image)
        : "memory");
  }
  /// Waits until this thread's stores have read their boxes.
  __device__ __forceinline__ static void await_box_stores() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
#else
  static constexpr bool kHasTma = false;

  __device__ __forceinline__ static void fence_proxy_async() {}
#endif

  /// Copies a pack from global to shared memory. The block with the next channels wants the rest of the line in L2.
  __device__ __forceinline__ static void copy_async(char* target, const void* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(address_of(target)), "l"(source)
                 : "memory");
#else
    store(target, load<uint4>(source));
#endif
  }
  /// Closes a group of this thread's copies.
  __device__ __forceinline__ static void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }
  /// Waits for all but the last kPending groups.
  template <int kPending>
  __device__ __forceinline__ static void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  }

#define HT_LDMATRIX_2(form)                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x2" form " {%0, %1}, [%2];" \
               : "=r"(words[0]), "=r"(words[1])                        \
               : "r"(address_of(row)))
#define HT_LDMATRIX_4(form)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form " {%0, %1, %2, %3}, [%4];"  \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
               : "r"(address_of(row)))

  /// Loads two or four 8x8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
  template <bool kTransposed, int kMatrices>
  __device__ __forceinline__ static void load_matrices([[maybe_unused]] unsigned (&words)[kMatrices],
                                                       [[maybe_unused]] const char* row) {
#if __CUDA_ARCH__ >= 750
    if constexpr (kMatrices == 2 && kTransposed) HT_LDMATRIX_2(".trans.shared.b16");
    if constexpr (kMatrices == 2 && !kTransposed) HT_LDMATRIX_2(".shared.b16");
    if constexpr (kMatrices == 4 && kTransposed) HT_LDMATRIX_4(".trans.shared.b16");
    if constexpr (kMatrices == 4 && !kTransposed) HT_LDMATRIX_4(".shared.b16");
#endif
  }

  template <class T>
  __device__ __forceinline__ static void mma_sync(float (&accum)[4], const unsigned (&a)[4], const unsigned* b) {
    detail::mma_sync<T>(accum, a, b);
  }

  /// Each of the selector's four digits picks a byte of `word`, or zero if it is 4.
  __device__ __forceinline__ static unsigned permute_bytes(unsigned word, unsigned selector) {
    return __byte_perm(word, 0, selector);
  }
  template <class T>
  __device__ __forceinline__ static unsigned pair_of(float first, float second) {
    return detail::pair_of<T>(first, second);
  }

 private:
  __device__ __forceinline__ static unsigned address_of(const char* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
  }
};

struct BoxMaps {
  CUtensorMap of[kBoxMaps];
};

template <class Block, class Kernel>
__global__ void __launch_bounds__(kMostDepthwiseThreads, 2)
    depthwise_block(const HT_GRID_CONSTANT Kernel kernel, const HT_GRID_CONSTANT BoxMaps maps) {
  await_earlier_kernels();
  Block(kernel, maps.of).run();
}

/// `tensors` are in the order of BoxMap, and may be null.
template <class Block, class Kernel>
void start_depthwise(const Kernel& kernel, const std::array<InputRows, kBoxMaps>& tensors, GpuStream stream) {
  const DepthwiseTiling& tiling = kernel.tiling;
  BoxMaps maps{};
  for (int index = 0; index < kBoxMaps && tiling.uses_tma; ++index) {
    if (!tensors[index]) continue;
    const TileLayout& layout = index == kSourceMap ? tiling.source : tiling.result;
    maps.of[index] = map_boxes(tensors[index], {tiling.channels, layout.width, layout.height, tiling.batch},
                               {tiling.tile_channels(), layout.columns.value(), layout.rows.value(), layout.images},
                               {1, layout.step_x, layout.step_y, 1});
  }
  start_kernel(depthwise_block<Block, Kernel>,
               {dim3(tiling.parts * tiling.channel_tiles), tiling.threads, tiling.shared.bytes}, stream, kernel, maps);
}

}  // namespace halftone::detail
