// The weight gradient on Hopper. Each of kGroups consumer warpgroups multiplies the output's gradient (M: 64 output
// channels) by the input (N: kWidth columns). K is positions, so both operands are MN-major (transposed). In one more
// warpgroup, one warp issues the TMA loads and three apply the prologue.
//
// With a halo there are three consumers, one for each row of a 3x3 filter. A consumer's three blocks of columns are the
// same rows of shared memory, one pixel apart. For a narrow gather they have 32 columns each.
//
// The consumers mostly wait for their wgmmas, so without a halo they take two more jobs. They sum the output's gradient
// for a bias. And they apply a smooth prologue themselves, to the next stage, since three warps would be too few.
#include "core/kernels/start.cuh"
#include "layers/conv/own/hopper/wgmma.cuh"

namespace halftone::detail {
namespace {

constexpr int kNarrowWidth = 96;

#ifdef HT_HOPPER_KERNELS
/// One thread's share of a bias's gradient. The thread blocks of a split all load the same stages of the output's
/// gradient, so their column tiles take turns to sum them.
template <class T>
class BiasSums {
 public:
  /// `warp` counts within the warpgroup that takes this block of channels.
  __device__ __forceinline__ BiasSums(const FusedWeightGradient& kernel, const WeightTile& at, int warp, bool has_block)
      : kernel_(kernel), at_(at), warp_(warp), is_active_(has_block && kernel.bias_partials != nullptr) {}

  __device__ __forceinline__ void add_stage(unsigned block) {
    if (!is_active_ || stages_to_skip_-- > 0) return;
    stages_to_skip_ = kernel_.tiling.column_tiles - 1;
#pragma unroll 2
    for (int row = 0; row < kRowsPerLane; ++row) {
      float values[kPack];
      unpack(load_shared<T>(pack_address(block, warp_ * kBandRows + row_in_band(row), pack_in_row())), values);
#pragma unroll
      for (int i = 0; i < kPack; ++i) sums_[i] += values[i];
    }
  }

  __device__ __forceinline__ void store(int first_channel) {
    if (!is_active_) return;
    const WeightTiling& tiling = kernel_.tiling;
    const int channel = first_channel + pack_in_row() * kPack;
    const int part = (at_.split * tiling.column_tiles + at_.column_tile) * kWarpgroupWarps + warp_;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      sums_[i] += __shfl_xor_sync(~0U, sums_[i], kPacksPerRow);
      sums_[i] += __shfl_xor_sync(~0U, sums_[i], 2 * kPacksPerRow);
      if (lane_index() < kPacksPerRow && channel < tiling.out_channels)
        kernel_.bias_partials[int64_t{channel + i} * tiling.bias_parts() + part] = {sums_[i], 0};
    }
  }

 private:
  const FusedWeightGradient& kernel_;
  const WeightTile& at_;
  int warp_;
  bool is_active_;
  int stages_to_skip_ = at_.column_tile;
  float sums_[kPack] = {};
};

template <class T, int kWidth, int kGroups, bool kSmooth>
class HopperWeightGradient {
 public:
  __device__ __forceinline__ explicit HopperWeightGradient(const FusedWeightGradient& kernel)
      : kernel_(kernel),
        tiling_(kernel.tiling),
        gather_(kernel.tiling.gather),
        at_(tiling_),
        ring_{shared_memory() + kBarrierBytes, tiling_.grad_bytes() + tiling_.boxes.bytes(), tiling_.stages,
              shared_memory()} {}

  __device__ __forceinline__ void run(const CUtensorMap& grad_map, const CUtensorMap& input_map,
                                      const Gather& grad_gather) {
    if (threadIdx.x < kMostStages) {
      ring_.init(threadIdx.x, kConsumersTransform ? kGroups * kWarpgroupThreads : kPrologueWarps * kWarp,
                 kGroups * kWarpgroupWarps);
      if (threadIdx.x < 2) prefetch_tensor_map(threadIdx.x == 0 ? grad_map : input_map);
      fence_proxy_async();
    }
    __syncthreads();
    await_earlier_kernels();

    const int role = warp_index() - kGroups * kWarpgroupWarps;
    if (role < 0) {
      if constexpr (kConsumersTransform) set_warpgroup_registers<224>();
      multiply(warp_index());
    } else {
      if constexpr (kConsumersTransform) set_warpgroup_registers<56>();
      if (role == kPrologueWarps) {
        if (elect_one()) load(grad_map, input_map, grad_gather);
      } else if constexpr (!kConsumersTransform) {
        if (kernel_.has_prologue())
          visit_form_for<Access>(kernel_.activations, [&](const ChainView& chain) {
            kHalo ? transform_halo(chain, role) : transform(chain, role);
          });
      }
    }
  }

 private:
  using Access = FusedAccess<T, kSmooth>;
  static constexpr bool kHalo = kGroups == 3;
  static constexpr bool kConsumersTransform = kSmooth && !kHalo;
  static constexpr int kPrologueWarps = 3;
  static constexpr int kStepPositions = kHalo ? 2 * kBlock : kBlock;
  static constexpr bool kNarrow = kWidth == kNarrowWidth;
  static constexpr int kColumns = kNarrow ? kBlock / 2 : kBlock;  ///< Of a block.
  static constexpr int kPixelBytes = 2 * kColumns;
  static constexpr int kBlocksPerGroup = kWidth / kColumns;

  __device__ __forceinline__ unsigned input_stage() const { return ring_.stage() + tiling_.grad_bytes(); }

  /// Boxes past the last column are not loaded. Their accumulators hold garbage, and are not stored.
  __device__ __forceinline__ int box_count() const {
    if (kHalo) return tiling_.boxes.count;
    return lesser(tiling_.tile_blocks, tiling_.column_blocks() - at_.column_tile * tiling_.tile_blocks);
  }

  /// The tiles take turns at a bias's sums, so then none may skip a step.
  template <class Visit>
  __device__ __forceinline__ void for_each_stage(const Visit& visit) {
    const int offset_y = at_.column_block(tiling_, 0).tap.y;
    const bool skips = !kHalo && tiling_.skips_padding && kernel_.bias_partials == nullptr &&
                       at_.column_block(tiling_, box_count() - 1).tap.y == offset_y;
#pragma unroll 1
    for (int step = at_.split; step < tiling_.steps; step += tiling_.split_k) {
      const int position = step * kStepPositions;
      if (skips && tiling_.is_idle(position, offset_y)) continue;
      visit(position);
      ring_.advance();
    }
  }

  __device__ __forceinline__ void load(const CUtensorMap& grad_map, const CUtensorMap& input_map,
                                       const Gather& grad_gather) {
    const int boxes = box_count();
    const int box_rows = tiling_.boxes.rows;
    for_each_stage([&](int position) {
      ring_.start_loading(tiling_.grad_bytes() + boxes * box_rows * kPixelBytes);
#pragma unroll 1
      for (int block = 0; block < tiling_.out_blocks; ++block) {
        tma_load_pixels(ring_.stage() + block * kBlockBytes, grad_map, grad_gather, position, {},
                        at_.first_out_channel + block * kBlock, ring_.full());
      }
#pragma unroll 1
      for (int box = 0; box < boxes; ++box) {
        const WeightTiling::ColumnBlock block = at_.column_block(tiling_, kHalo ? 0 : box);
        tma_load_pixels(input_stage() + box * box_rows * kPixelBytes, input_map, gather_,
                        position + (kHalo ? box * box_rows : 0), block.tap, block.first_channel, ring_.full());
      }
    });
  }

  /// Returns the function that applies the prologue to the rows [from, to) of a stage, which lie in one box.
  __device__ __forceinline__ auto run_of(const ChainView& chain, int box, int from, int to) {
    const WeightTiling::ColumnBlock block = at_.column_block(tiling_, box);
    const int pack = block.first_channel / kPack + pack_in_row();
    const bool has_channels = pack * kPack < chain.channels;
    return [=, this, steps = ChainSteps<Access>(chain, has_channels ? pack : 0)](int position) {
#pragma unroll 1
      for (int row = from; row < to; row += kWarp) {
        transform_lines(steps, gather_, input_stage() + row * kRowBytes, kWarp, position + row - box * kBlock,
                        block.tap, has_channels);
      }
    };
  }

  /// The prologue. Each warp rewrites a range of the stage's rows, which spans at most two blocks of columns.
  __device__ __forceinline__ void transform(const ChainView& chain, int warp) {
    const int rows = box_count() * tiling_.boxes.rows;
    const int runs = ceil_div(rows, kWarp);
    const int begin = runs * warp / kPrologueWarps * kWarp;
    const int end = runs * (warp + 1) / kPrologueWarps * kWarp;
    const int first_box = begin / kBlock;
    const int middle = lesser(end, (first_box + 1) * kBlock);

    const auto first_run = run_of(chain, first_box, begin, middle);
    const auto second_run = run_of(chain, first_box + 1, middle, end);
    for_each_stage([&](int position) {
      ring_.full().wait(ring_.parity);
      first_run(position);
      second_run(position);
      fence_proxy_async();
      ring_.ready().arrive();
    });
  }

  __device__ __forceinline__ void transform_halo(const ChainView& chain, int warp) {
    const int pack = at_.column_block(tiling_, 0).first_channel / kPack + pack_in_row(kNarrow);
    const bool has_channels = pack * kPack < chain.channels;
    const ChainSteps<Access> steps(chain, has_channels ? pack : 0);
    RunsInTurn runs(tiling_.boxes, warp, kPrologueWarps);
    for_each_stage([&](int position) {
      ring_.full().wait(ring_.parity);
      runs.for_each([&](int line, int lines) {
        transform_lines(steps, gather_, input_stage() + line * kRowBytes, lines, position + (line << int{kNarrow}), {},
                        has_channels, kNarrow);
      });
      fence_proxy_async();
      ring_.ready().arrive();
    });
  }

  __device__ __forceinline__ void multiply(int warp) {
    const int group = warp / kWarpgroupWarps;
    const int out_block = tiling_.out_blocks == 2 ? group : 0;
    const int first_block = tiling_.out_blocks == 2 ? 0 : group * kBlocksPerGroup;
    const int input_offset =
        kHalo ? gather_.shift(group * gather_.y.offset_step, 0) * kPixelBytes : first_block * kBlockBytes;
    const int block_distance = kHalo ? gather_.x.offset_step * kPixelBytes : kBlockBytes;
    const bool waits_for_prologue = kernel_.has_prologue();
    WgmmaAccumulators<T, kWidth> tile;
    BiasSums<T> bias(kernel_, at_, warp % kWarpgroupWarps, !kHalo && group < tiling_.out_blocks);
    const auto multiply_stages = [&](const auto& prepare_stage) {
      Barrier used;
      for_each_stage([&](int position) {
        prepare_stage(position);
        ring_.wait_until_usable(waits_for_prologue);
        tile.template mma_async<kStepPositions / 16, true, true, kPixelBytes>(
            matrix_descriptor(ring_.stage() + out_block * kBlockBytes),
            matrix_descriptor<kPixelBytes>(input_stage() + input_offset, block_distance));
        tile.wait_for_earlier();
        if (used.address != 0 && lane_index() == 0) used.arrive();
        used = ring_.empty();
        bias.add_stage(ring_.stage() + out_block * kBlockBytes);
      });
      tile.wait_for_all();
    };
    if constexpr (kConsumersTransform) {
      static_assert(kWidth == kGroups * kWarpgroupWarps * kWarp, "each warp rewrites 32 rows of a stage");
      visit_smooth_form(kernel_.activations, [&](const ChainView& chain) {
        const int first_row = warp * kWarp;
        const auto run = run_of(chain, first_row / kBlock, first_row, lesser(first_row + kWarp, box_count() * kBlock));
        multiply_stages([&](int position) {
          ring_.full().wait(ring_.parity);
          run(position);
          fence_proxy_async();
          ring_.ready().arrive();
        });
      });
    } else {
      multiply_stages([](int /*position*/) {});
    }
    bias.store(at_.first_out_channel + out_block * kBlock);

    const int row = at_.first_out_channel + out_block * kBlock + warp % kWarpgroupWarps * 16 + lane_index() / 4;
#pragma unroll
    for (int i = 0; i < kBlocksPerGroup; ++i) {
      store_partials<kColumns>(kernel_, at_.split, row, at_.column_block(tiling_, first_block + i),
                               tile.accum + i * kColumns / 2);
    }
  }

  const FusedWeightGradient& kernel_;
  const WeightTiling& tiling_;
  const Gather& gather_;
  WeightTile at_;
  Ring ring_;
};
#endif

constexpr int threads_for(int groups) { return (groups + 1) * 128; }

template <class T, int kWidth, int kGroups, bool kSmooth>
__global__ void __launch_bounds__(threads_for(kGroups), 1)
    hopper_weight_gradient([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap grad,
                           [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap input,
                           [[maybe_unused]] const HT_GRID_CONSTANT Gather grad_gather,
                           [[maybe_unused]] const HT_GRID_CONSTANT FusedWeightGradient kernel) {
#ifdef HT_HOPPER_KERNELS
  HopperWeightGradient<T, kWidth, kGroups, kSmooth>(kernel).run(grad, input, grad_gather);
#endif
}

template <class T>
auto* kernel_for(const WeightTiling& tiling, bool is_smooth) {
  if (tiling.boxes.is_narrow()) {
    return is_smooth ? hopper_weight_gradient<T, kNarrowWidth, 3, true>
                     : hopper_weight_gradient<T, kNarrowWidth, 3, false>;
  }
  if (tiling.gather.halo)
    return is_smooth ? hopper_weight_gradient<T, 192, 3, true> : hopper_weight_gradient<T, 192, 3, false>;
  if (is_smooth) return hopper_weight_gradient<T, kSmoothWeightWidth, 2, true>;
  if (tiling.width == 256) return hopper_weight_gradient<T, 256, 2, false>;
  return tiling.width == 192 ? hopper_weight_gradient<T, 192, 2, false> : hopper_weight_gradient<T, 128, 2, false>;
}

}  // namespace

void run_on_hopper(const FusedWeightGradient& kernel, GpuStream stream) {
  const WeightTiling& tiling = kernel.tiling;
  const Gather grad_gather = tiling.gather.over_result(tiling.out_channels);
  visit_half(kernel.problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(kernel_for<T>(tiling, kernel.activations.is_smooth()),
                 {dim3(tiling.out_tiles, tiling.column_tiles, tiling.split_k), threads_for(tiling.gather.halo ? 3 : 2),
                  kHopperSharedBytes},
                 stream, map_pixels(kernel.output_grad, grad_gather, {tiling.step_positions}),
                 map_pixels(kernel.activations.source, tiling.gather, tiling.boxes), grad_gather, kernel);
  });
}

}  // namespace halftone::detail
