// Hopper's counterparts of ThreadCopies and WarpProducts (flash_tiles.h): TMA copies the tiles, and the four warps of a
// warpgroup multiply together, with wgmma.
#pragma once

#include <cuda.h>

#include "core/attention/flash_tiles.h"
#include "core/kernels/barrier.cuh"

namespace halftone::detail {

/// Of [3 batch dimensions, rows, width], with a box of one block of a tile. A broadcast dimension has size 1.
struct FlashMaps {
  CUtensorMap owned[2];
  CUtensorMap walked[2];
};

/// One lane of a warp starts each copy, and arrives at its mbarrier. The mbarrier after the stages' is the own tiles'.
template <class Machine, FlashPass kPass, int kHead>
class TmaCopies {
 public:
  __device__ __forceinline__ TmaCopies(const Flash& flash, const FlashMaps& maps) : flash_(flash), maps_(maps) {
    if (warp_ == 0 && elect_one()) {
#pragma unroll
      for (int stage = 0; stage < FlashTiling::kStages; ++stage) barrier(stage).init(kStageParts);
      barrier(kOwn).init(flash.tiling.groups * kOwnTiles);
      fence_proxy_async();
    }
    Machine::sync_block();
  }

  __device__ __forceinline__ void start_own(int batch, int tile, int target) const {
#pragma unroll
    for (int which = 0; which < kOwnTiles; ++which) {
      if ((warp_ & 3) != 3 - which || !elect_one()) continue;
      copy_tile(flash_.owned<kPass>(which), maps_.owned[which], batch, tile, target + which * Tile::kBytes,
                barrier(kOwn));
    }
  }
  __device__ __forceinline__ void start_stage(int batch, int tile, int target, int stage) const {
    if (warp_ >= kStageParts || !elect_one()) return;
    if (warp_ == 0) {
      copy_tile(flash_.walked<kPass>(0), maps_.walked[0], batch, tile, target, barrier(stage));
    } else if (kStageParts == 2 || warp_ == 1) {
      copy_tile(flash_.walked<kPass>(1), maps_.walked[1], batch, tile, target + Tile::kBytes, barrier(stage));
    } else {
      constexpr int kBytes = sizeof(QueryStatistics);
      barrier(stage).expect_bytes(kBytes);
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                       Machine::shared_address(flash_.tiling.statistics_offset + stage * kBytes)),
                   "l"(flash_.statistics + flash_.statistics_index(batch, tile)), "n"(kBytes),
                   "r"(barrier(stage).address)
                   : "memory");
    }
  }

  __device__ __forceinline__ void await_own() const { barrier(kOwn).wait(0); }
  __device__ __forceinline__ void await_started() const {}
  __device__ __forceinline__ void await_stage(int stage, unsigned parity) const { barrier(stage).wait(parity); }

 private:
  using Tile = FlashTile<kHead>;
  static constexpr int kOwn = FlashTiling::kStages;
  static constexpr int kOwnTiles = kPass == FlashPass::Forward ? 1 : 2;
  static constexpr int kStageParts = kPass == FlashPass::KeyGradient ? 3 : 2;

  /// True in one lane of a converged warp.
  __device__ __forceinline__ static bool elect_one() {
    unsigned elected = 0;
    asm volatile("{\n.reg .pred chosen;\nelect.sync _|chosen, 0xFFFFFFFF;\nselp.u32 %0, 1, 0, chosen;\n}"
                 : "=r"(elected));
    return elected != 0;
  }
  __device__ __forceinline__ Barrier barrier(int index) const {
    return {Machine::shared_address(flash_.tiling.barriers_offset + index * 8)};
  }

  __device__ __forceinline__ static void copy_tile(const FlashMatrices<const void>& source, const CUtensorMap& map,
                                                   int batch, int tile, int target, Barrier arrival) {
    const Divisor::Result inner = source.batch.size[0].divide(batch);
    const Divisor::Result outer = source.batch.size[1].divide(inner.quotient);
    const auto along = [&](int dim, int position) { return source.batch.stride[dim] == 0 ? 0 : position; };
    arrival.expect_bytes(Tile::kBytes);
#pragma unroll
    for (int block = 0; block < Tile::kBytes / Tile::kBlockBytes; ++block) {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(Machine::shared_address(target + block * Tile::kBlockBytes)),
          "l"(&map), "r"(arrival.address), "r"(block * 64), "r"(tile * kScoreTile), "r"(along(0, inner.remainder)),
          "r"(along(1, outer.remainder)), "r"(along(2, outer.quotient))
          : "memory");
    }
  }

  const Flash& flash_;
  const FlashMaps& maps_;
  int warp_ = Machine::warp();
};

// clang-format off
#define HT_FOUR(c, i) c(d[i][0]), c(d[i][1]), c(d[i][2]), c(d[i][3])
#define HT_N16(c) HT_FOUR(c, 0), HT_FOUR(c, 1)
#define HT_N32(c) HT_N16(c), HT_FOUR(c, 2), HT_FOUR(c, 3)
#define HT_N64(c) HT_N32(c), HT_FOUR(c, 4), HT_FOUR(c, 5), HT_FOUR(c, 6), HT_FOUR(c, 7)
#define HT_LIST_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define HT_LIST_32 HT_LIST_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define HT_LIST_64 HT_LIST_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define HT_FLASH_WGMMA_AS(type, n, rest, c, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" HT_LIST_##n "}, " rest ";" \
               : HT_N##n(c) : __VA_ARGS__)
#define HT_FLASH_WGMMA(...) \
  do { \
    if constexpr (kIsFp16<T>) { HT_FLASH_WGMMA_AS("f16", __VA_ARGS__); } else { HT_FLASH_WGMMA_AS("bf16", __VA_ARGS__); } \
  } while (false)
// clang-format on

template <class Machine, class T, int kHead>
struct WarpgroupProducts {
  using Tile = FlashTile<kHead>;

  template <int kGroups>
  __device__ __forceinline__ static void start_scores(float (&d)[kGroups][4], int own, int walked) {
    static_assert(kGroups == 2 || kGroups == 8);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; pack += 2) {
      const int offset = pack / 8 * Tile::kBlockBytes + pack % 8 * 16;
      const std::uint64_t a = descriptor(own, offset);
      const std::uint64_t b = descriptor(walked, offset);
      // The first overwrites the accumulators, and the others add to them.
      if constexpr (kGroups == 2) {
        if (pack == 0) HT_FLASH_WGMMA(16, "%8, %9, 0, 1, 1, 0, 0", "=f", "l"(a), "l"(b));
        if (pack != 0) HT_FLASH_WGMMA(16, "%8, %9, 1, 1, 1, 0, 0", "+f", "l"(a), "l"(b));
      } else {
        if (pack == 0) HT_FLASH_WGMMA(64, "%32, %33, 0, 1, 1, 0, 0", "=f", "l"(a), "l"(b));
        if (pack != 0) HT_FLASH_WGMMA(64, "%32, %33, 1, 1, 1, 0, 0", "+f", "l"(a), "l"(b));
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int kSteps>
  __device__ __forceinline__ static void start_sums(float (&sums)[Tile::kPacks][4], unsigned (&weights)[kSteps][4],
                                                    int walked) {
    pin(sums);
#pragma unroll
    for (int i = 0; i < kSteps * 4; ++i) asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; pack += 8) {
        float(*d)[4] = sums + pack;
        const unsigned(&a)[4] = weights[step];
        const std::uint64_t b = descriptor(walked, pack / 8 * Tile::kBlockBytes + step * 16 * Tile::kRowBytes);
        if constexpr (kHead == 32) {
          HT_FLASH_WGMMA(32, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1", "+f", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                         "l"(b));
        } else {
          HT_FLASH_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "+f", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                         "l"(b));
        }
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int kUnfinished = 0, class... Accumulators>
  __device__ __forceinline__ static void await(Accumulators&... accumulators) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kUnfinished) : "memory");
    (pin(accumulators), ...);
  }

 private:
  /// The same fields describe a block of a tile whether its rows run along K or across it.
  __device__ __forceinline__ static std::uint64_t descriptor(int tile, int offset) {
    constexpr unsigned kSwizzle = kHead == 32 ? 2 : 1;
    constexpr unsigned kEightRows = 8 * Tile::kRowBytes / 16;
    const unsigned start = (Machine::shared_address(tile) / 16 & 0x3FFF) + (offset / 16 + (1U << 16));
    std::uint64_t both = 0;
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(start), "n"(kSwizzle << 30 | kEightRows));
    return both;
  }

  /// Keeps the compiler from moving reads or writes of the accumulators across this point.
  template <int kGroups>
  __device__ __forceinline__ static void pin(float (&accumulators)[kGroups][4]) {
#pragma unroll
    for (int i = 0; i < kGroups * 4; ++i) asm volatile("" : "+f"(accumulators[i / 4][i % 4])::"memory");
  }
};

}  // namespace halftone::detail
