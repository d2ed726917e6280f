// The producer-consumer pipeline of the Hopper kernels: rings of shared-memory stages, their mbarriers, and TMA loads.
#pragma once

#include "core/kernels/barrier.cuh"
#include "layers/conv/own/fusions.cuh"
#include "layers/conv/own/tensor_map.h"

// For any other target the Hopper kernels are empty, and never chosen.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define HT_HOPPER_KERNELS 1
#endif

#ifdef HT_HOPPER_KERNELS
namespace halftone::detail {

constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarp;

/// One warp's cursor in a ring of stages. A stage has three mbarriers: `full` completes when TMA has loaded it, `ready`
/// when the prologue, if any, has rewritten it, and `empty` when the consumers have finished with it.
struct Ring {
  static constexpr int kBytesOfStageBarriers = 3 * 8;
  static constexpr int kBytesOfBarriers = kMostStages * kBytesOfStageBarriers;

  unsigned first_stage;
  int stage_bytes;
  int stages;
  unsigned barriers;
  int index = 0;
  unsigned parity = 0;

  __device__ __forceinline__ unsigned stage() const { return first_stage + index * stage_bytes; }
  __device__ __forceinline__ unsigned end() const { return first_stage + stages * stage_bytes; }
  __device__ __forceinline__ Barrier full() const { return {barriers + index * kBytesOfStageBarriers}; }
  __device__ __forceinline__ Barrier ready() const { return {barriers + index * kBytesOfStageBarriers + 8}; }
  __device__ __forceinline__ Barrier empty() const { return {barriers + index * kBytesOfStageBarriers + 16}; }

  __device__ __forceinline__ void init(int stage, int prologue_threads, int multiplying_warps) {
    index = stage;
    full().init(1);
    ready().init(prologue_threads);
    empty().init(multiplying_warps);
    index = 0;
  }
  __device__ __forceinline__ void start_loading(int bytes) const {
    empty().wait(parity ^ 1);
    full().expect_bytes(bytes);
  }
  __device__ __forceinline__ void wait_until_usable(bool has_prologue) const {
    Barrier{full().address + (has_prologue ? 8 : 0)}.wait(parity);
  }
  __device__ __forceinline__ void advance() {
    if (++index < stages) return;
    index = 0;
    parity ^= 1;
  }
};

/// True in one lane of a converged warp. The compiler then knows that what follows is uniform.
__device__ __forceinline__ bool elect_one() {
  unsigned elected = 0;
  asm volatile("{\n.reg .pred chosen;\nelect.sync _|chosen, 0xFFFFFFFF;\nselp.u32 %0, 1, 0, chosen;\n}"
               : "=r"(elected));
  return elected != 0;
}

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load_pixels(unsigned target, const CUtensorMap& map, const Gather& gather,
                                                int position, Gather::Tap tap, int first_channel, Barrier barrier) {
  const Gather::Place at = gather.place(position);
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
      "l"(&map), "r"(barrier.address), "r"(first_channel), "r"(gather.x.source(at.x, 0)), "r"(gather.y.source(at.y, 0)),
      "r"(at.image), "h"(static_cast<std::uint16_t>(tap.x)), "h"(static_cast<std::uint16_t>(tap.y))
      : "memory");
}

__device__ __forceinline__ void tma_load_weights(unsigned target, const CUtensorMap& map, ConvTiling::WeightBox box,
                                                 int tap, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(target),
      "l"(&map), "r"(barrier.address), "r"(box.channel), "r"(tap), "r"(box.filter)
      : "memory");
}

/// Asks L2 for what tma_load_weights() will load. That is harmless even while another kernel still writes it.
__device__ __forceinline__ void tma_prefetch_weights(const CUtensorMap& map, ConvTiling::WeightBox box, int tap) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(box.channel), "r"(tap),
               "r"(box.filter));
}

/// A warp applies the prologue in place to kBands bands of lines, of which the first `lines` exist and were loaded from
/// `position` on. A line is one row, or two narrow ones (see Boxes).
template <int kBands = 2, class Access>
__device__ __forceinline__ void transform_lines(const ChainSteps<Access>& steps, const Gather& gather,
                                                unsigned first_line, int lines, int position, Gather::Tap tap,
                                                bool has_channels, bool is_narrow = false) {
  using T = typename Access::Element;
  constexpr int kLines = kBands * kRowsPerLane;
  const auto address = [=](int i) {
    const int line = row_in_band(i % 2);
    return first_line + (i / 2 * 8 + line) * kRowBytes + ((pack_in_row() ^ (line & (is_narrow ? 3 : 7))) << 4);
  };
  const auto real_lines = [&](int row) {
    const bool is_real = gather.reads_pixel(gather.place(position + row), tap);
    return __ballot_sync(~0U, is_real && lane_index() < lines);
  };
  const unsigned second_rows = is_narrow ? real_lines(2 * lane_index() + 1) : 0;
  Pack<T> packs[kLines];
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    // `lines` is a multiple of 8: see boxes_for().
    if (i / 2 * 8 < lines) packs[i] = load_shared<T>(address(i));
  }
  const unsigned first_rows = real_lines(lane_index() << int{is_narrow});
  const unsigned all_real = is_narrow && pack_in_row() >= kPacksPerRow / 2 ? second_rows : first_rows;
  const unsigned real = has_channels ? all_real >> row_in_band(0) : 0;
#pragma unroll
  for (int i = 0; i < kLines; ++i) store_shared_if(has_row(real, i), address(i), apply_prologue(steps, packs[i]));
}

/// Warps take turns at the runs of 32 lines in a stage, and carry the turn over into the next, which keeps them equally
/// busy.
class RunsInTurn {
 public:
  __device__ __forceinline__ RunsInTurn(const Boxes& boxes, int warp, int warps)
      : lines_(boxes.bytes() / kRowBytes), stride_(warps * kWarp), line_(warp * kWarp) {}

  /// Calls visit(first line, lines from there on) for this warp's runs of the next stage.
  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll 1
    for (; line_ < lines_; line_ += stride_) visit(line_, lines_ - line_);
    line_ -= ceil_div(lines_, kWarp) * kWarp;
  }

 private:
  int lines_;
  int stride_;
  int line_;
};

}  // namespace halftone::detail
#endif
