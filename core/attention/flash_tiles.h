// The flash kernels' tiles of 64 rows in shared memory, how threads copy them there, and their two products with
// mma.sync.
//
// A Machine gives the GPU's instructions, so that tests can emulate them. Shared memory is addressed in bytes from its
// start. Of every 8 columns of a product, a thread holds 4 accumulators: two adjacent columns of row 16 * warp + lane /
// 4, then the same two 8 rows below. flash_hopper.cuh fills the same tiles by TMA, and multiplies them by wgmma.
#pragma once

#include "core/attention/flash.h"

namespace halftone::detail {

/// The layout that wgmma calls a 128-byte swizzle, or a 64-byte one for the narrowest head. The widest head is two
/// blocks of 64 columns.
template <int kHead>
struct FlashTile {
  static constexpr int kPacks = kHead / kPack;
  static constexpr int kRowBytes = lesser(kHead, 64) * 2;
  static constexpr int kBlockBytes = kScoreTile * kRowBytes;
  static constexpr int kBytes = kScoreTile * kHead * 2;

  HT_PORTABLE static int offset(int row, int pack) {
    return (pack >> 3) * kBlockBytes + row * kRowBytes + ((pack & 7) ^ (kHead == 32 ? row >> 1 & 3 : row & 7)) * 16;
  }
};

/// Starts copies into shared memory, in which what lies outside a matrix becomes 0. Every thread makes every call.
template <class Machine, class T, FlashPass kPass, int kHead>
struct ThreadCopies {
  using Tile = FlashTile<kHead>;

  const Flash& flash;

  /// Each warpgroup gives its own tile and target.
  HT_PORTABLE void start_own(int batch, int tile, int target) const {
    copy_tile(flash.owned<kPass>(0), batch, tile, target);
    if (kPass != FlashPass::Forward) copy_tile(flash.owned<kPass>(1), batch, tile, target + Tile::kBytes);
  }
  HT_PORTABLE void start_stage(int batch, int tile, int target, int stage) const {
    const int group = Machine::warp() >> 2;
    if (group == 0) copy_tile(flash.walked<kPass>(0), batch, tile, target);
    if (group == flash.tiling.groups - 1) copy_tile(flash.walked<kPass>(1), batch, tile, target + Tile::kBytes);
    constexpr int kBytes = sizeof(QueryStatistics);
    if (const int offset = Machine::thread() * 16; kPass == FlashPass::KeyGradient && offset < kBytes) {
      const auto* source = reinterpret_cast<const char*>(flash.statistics + flash.statistics_index(batch, tile));
      Machine::copy_async(flash.tiling.statistics_offset + stage * kBytes + offset, source + offset, true);
    }
  }

  /// They arrive with the first stage.
  HT_PORTABLE void await_own() const {}
  // A stage can be read after the first of these, a barrier of the block, and the second.
  HT_PORTABLE void await_started() const { Machine::await_copies(); }
  HT_PORTABLE void await_stage(int /*stage*/, unsigned /*parity*/) const {}

 private:
  HT_PORTABLE static void copy_tile(const FlashMatrices<const void>& source, int batch, int tile, int target) {
    constexpr int kRowsAtOnce = kScoreTileThreads / Tile::kPacks;
    const int pack = Machine::thread() & (Tile::kPacks - 1);
    const int row = (Machine::thread() & (kScoreTileThreads - 1)) / Tile::kPacks;
    const int rows_left = pack * kPack < source.width ? source.rows - tile * kScoreTile - row : 0;
    const T* first = source.template row<T>(batch, tile * kScoreTile + row) + pack * kPack;
    HT_UNROLL
    for (int down = 0; down < kScoreTile; down += kRowsAtOnce) {
      Machine::copy_async(target + Tile::offset(row, pack) + down * Tile::kRowBytes, first + down * source.pitch,
                          down < rows_left);
    }
  }
};

/// A product may still be running when its function returns. await() waits for all but the last kUnfinished.
template <class Machine, class T, int kHead>
struct WarpProducts {
  using Tile = FlashTile<kHead>;

  /// scores = own * transpose(the first 8 * kGroups rows of walked)
  template <int kGroups>
  HT_PORTABLE static void start_scores(float (&scores)[kGroups][4], int own, int walked) {
    const int lane = Machine::thread() & 31;
    const int own_row = (Machine::warp() & 3) * 16 + (lane & 15);
    HT_UNROLL
    for (int i = 0; i < kGroups * 4; ++i) scores[i / 4][i % 4] = 0;
    HT_UNROLL
    for (int pack = 0; pack < Tile::kPacks; pack += 2) {
      unsigned a[4];
      Machine::template load_matrices<false>(a, own + Tile::offset(own_row, pack + (lane >> 4)));
      HT_UNROLL
      for (int group = 0; group < kGroups; group += 2) {
        unsigned b[4];
        Machine::template load_matrices<false>(
            b,
            walked + group * 8 * Tile::kRowBytes + Tile::offset((lane >> 4) * 8 + (lane & 7), pack + (lane >> 3 & 1)));
        Machine::template mma_sync<T>(scores[group], a, b);
        Machine::template mma_sync<T>(scores[group + 1], a, b + 2);
      }
    }
  }

  /// sums += weights * (the first 16 * kSteps rows of walked)
  template <int kSteps>
  HT_PORTABLE static void start_sums(float (&sums)[Tile::kPacks][4], unsigned (&weights)[kSteps][4], int walked) {
    const int lane = Machine::thread() & 31;
    HT_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      HT_UNROLL
      for (int pack = 0; pack < Tile::kPacks; pack += 2) {
        unsigned b[4];
        Machine::template load_matrices<true>(
            b, walked + step * 16 * Tile::kRowBytes + Tile::offset(lane & 15, pack + (lane >> 4)));
        Machine::template mma_sync<T>(sums[pack], weights[step], b);
        Machine::template mma_sync<T>(sums[pack + 1], weights[step], b + 2);
      }
    }
  }

  template <int kUnfinished = 0, class... Accumulators>
  HT_PORTABLE static void await(Accumulators&... /*accumulators*/) {}
};

}  // namespace halftone::detail
