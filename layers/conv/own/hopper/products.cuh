// A consumer's loop over K in conv.cuh. A step's wgmmas can take as few as 128 cycles, and four warps share a
// scheduler, so this keeps running values and has one branch a step.
#pragma once

#include <utility>

#include "layers/conv/own/hopper/wgmma.cuh"

#ifdef HT_HOPPER_KERNELS
namespace halftone::detail {

/// Has the compiler keep a uniform value in a register, where it would compute it again in every step.
template <class T>
__device__ __forceinline__ T held(T value) {
  return __shfl_sync(~0U, value, 0);
}

/// A consumer's place in a Ring.
class StageCursor {
 public:
  /// `descriptor` is that of its operand in the first stage.
  __device__ __forceinline__ StageCursor(const Ring& ring, std::uint64_t descriptor, bool has_prologue)
      : to_empty_(held(ring.empty().address - (has_prologue ? ring.ready() : ring.full()).address)),
        first_barrier_(held(ring.empty().address - to_empty_)),
        last_barrier_(held(first_barrier_ + (ring.stages - 1) * Ring::kBytesOfStageBarriers)),
        first_address_(held(static_cast<unsigned>(descriptor))),
        stride_(held(ring.stage_bytes / 16)),
        layout_(descriptor >> 32 << 32) {}

  __device__ __forceinline__ void wait() const { Barrier{barrier_}.wait(parity_); }
  /// `offset` counts 16 bytes.
  __device__ __forceinline__ std::uint64_t descriptor(int offset = 0) const { return layout_ | (address_ + offset); }
  /// Moves on, and returns the barrier that frees the stage.
  __device__ __forceinline__ Barrier advance() {
    const Barrier empty{barrier_ + to_empty_};
    const bool wraps = barrier_ == last_barrier_;
    barrier_ = wraps ? first_barrier_ : barrier_ + Ring::kBytesOfStageBarriers;
    address_ = wraps ? first_address_ : address_ + stride_;
    parity_ ^= unsigned{wraps};
    return empty;
  }

 private:
  unsigned to_empty_;
  unsigned first_barrier_;
  unsigned last_barrier_;
  unsigned first_address_;
  unsigned stride_;
  std::uint64_t layout_;
  unsigned barrier_ = first_barrier_;
  unsigned address_ = first_address_;
  unsigned parity_ = 0;
};

/// `issue(tile, a, b)` commits one step's wgmmas.
template <int kPixelBytes, class Issue>
class ConvProducts {
 public:
  /// Waits for the weights, if the tiling keeps them.
  __device__ __forceinline__ ConvProducts(const ConvTiling& tiling, int blocks, const StageCursor& weights,
                                          const StageCursor& pixels, const Issue& issue)
      : tiling_(tiling), gather_(tiling.gather), blocks_(blocks), weights_(weights), pixels_(pixels), issue_(issue) {
    if (!tiling.keeps_weights) return;
    StageCursor each = weights;
#pragma unroll 1
    for (int stage = 0; stage < tiling.weight_stages; ++stage, each.advance()) each.wait();
  }

  /// Adds an item's products to `tile`, and waits for them.
  template <class Tile>
  __device__ __forceinline__ void add(Tile& tile, const ConvTiling::Item& item) {
    if (tiling_.keeps_weights) {
      gather_.halo ? add_from_halo<true>(tile, item.phase) : add_by_taps<true>(tile, item);
    } else {
      gather_.halo ? add_from_halo<false>(tile, item.phase) : add_by_taps<false>(tile, item);
    }
  }

 private:
  __device__ __forceinline__ static void free_stage(Barrier barrier) {
    if (barrier.address != 0 && lane_index() == 0) barrier.arrive();
  }

  /// Each step has a stage of pixels.
  template <bool kKeepsWeights, class Tile>
  __device__ __forceinline__ void add_by_taps(Tile& tile, const ConvTiling::Item& item) {
    const ConvTiling::FilterRows rows = tiling_.filter_rows(item);
    Barrier used_weights;
    Barrier used_pixels;
#pragma unroll 1
    for (int steps = blocks_ * (rows.end - rows.first) * gather_.x.taps[item.phase.x].count; steps > 0; --steps) {
      pixels_.wait();
      if constexpr (!kKeepsWeights) weights_.wait();
      issue_(tile, weights_.descriptor(), pixels_.descriptor());
      tile.wait_for_earlier();
      const Barrier weights = weights_.advance();
      if constexpr (!kKeepsWeights) free_stage(std::exchange(used_weights, weights));
      free_stage(std::exchange(used_pixels, pixels_.advance()));
    }
    tile.wait_for_all();
    free_stage(used_weights);
    free_stage(used_pixels);
  }

  /// One stage of pixels serves all taps of a block of channels.
  template <bool kKeepsWeights, class Tile>
  __device__ __forceinline__ void add_from_halo(Tile& tile, Gather::Phase phase) {
    constexpr int kRow = kPixelBytes / 16;
    const Gather::Tap first = gather_.tap(phase, 0, 0);
    const int across = gather_.x.taps[phase.x].count;
    const int taps = gather_.tap_count(phase);
    const int to_next = held(gather_.x.offset_step * kRow);
    const int to_next_row = held(gather_.shift(gather_.y.offset_step, (1 - across) * gather_.x.offset_step) * kRow);
    Barrier used_weights;
    Barrier used_pixels;
#pragma unroll 1
    for (int block = taps > 0 ? blocks_ : 0; block > 0; --block) {
      pixels_.wait();
      int offset = gather_.shift(first.y, first.x) * kRow;
      int left_in_row = across;
#pragma unroll 1
      for (int tap = taps; tap > 0; --tap) {
        if constexpr (!kKeepsWeights) weights_.wait();
        issue_(tile, weights_.descriptor(), pixels_.descriptor(offset));
        const Barrier weights = weights_.advance();
        offset += --left_in_row == 0 ? to_next_row : to_next;
        left_in_row = left_in_row == 0 ? across : left_in_row;
        if constexpr (!kKeepsWeights) {
          tile.wait_for_earlier();
          free_stage(std::exchange(used_weights, weights));
          free_stage(std::exchange(used_pixels, {}));
        }
      }
      used_pixels = pixels_.advance();
      if constexpr (kKeepsWeights) {
        tile.wait_for_all();
        free_stage(std::exchange(used_pixels, {}));
      }
    }
    tile.wait_for_all();
    free_stage(used_weights);
    free_stage(used_pixels);
  }

  const ConvTiling& tiling_;
  const Gather& gather_;
  int blocks_;
  StageCursor weights_;
  StageCursor pixels_;
  const Issue& issue_;
};

}  // namespace halftone::detail
#endif
