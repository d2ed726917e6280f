// The weight gradient on Hopper. Each of kGroups consumer warpgroups multiplies the output's gradient (M: 64 output
// channels) by the input (N: kWidth columns). K is positions, so both operands are MN-major (transposed). In one more
// warpgroup, one warp issues the TMA loads and three apply the prologue.
//
// With a halo there are three consumers, one for each row of a 3x3 filter. A consumer's three blocks of columns are the
// same rows of shared memory, one pixel apart.
#include "core/kernels/start.cuh"
#include "layers/conv/own/wgmma.cuh"

namespace halftone::detail {
namespace {

#ifdef HT_HOPPER_KERNELS
template <class T, int kWidth, int kGroups>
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
      ring_.init(threadIdx.x, kPrologueWarps * kWarp, kGroups * kWarpgroupWarps);
      if (threadIdx.x < 2) prefetch_tensor_map(threadIdx.x == 0 ? grad_map : input_map);
      fence_proxy_async();
    }
    __syncthreads();

    const int role = warp_index() - kGroups * kWarpgroupWarps;
    if (role < 0) {
      multiply(warp_index());
    } else if (role == kPrologueWarps) {
      if (elect_one()) load(grad_map, input_map, grad_gather);
    } else if (kernel_.has_prologue()) {
      visit_form(kernel_.activations, [&](const ChainView& chain) { transform(chain, role); });
    }
  }

 private:
  static constexpr bool kHalo = kGroups == 3;
  static constexpr int kPrologueWarps = 3;
  static constexpr int kStepPositions = kHalo ? 2 * kBlock : kBlock;
  static constexpr int kBlocksPerGroup = kWidth / kBlock;

  __device__ __forceinline__ unsigned input_stage() const { return ring_.stage() + tiling_.grad_bytes(); }

  /// Boxes past the last column are not loaded. Their accumulators hold garbage, and are not stored.
  __device__ __forceinline__ int box_count() const {
    if (kHalo) return tiling_.boxes.count;
    return lesser(tiling_.tile_blocks, tiling_.column_blocks() - at_.column_tile * tiling_.tile_blocks);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_stage(const Visit& visit) {
#pragma unroll 1
    for (int step = at_.split; step < tiling_.steps; step += tiling_.split_k) {
      visit(step * kStepPositions);
      ring_.advance();
    }
  }

  __device__ __forceinline__ void load(const CUtensorMap& grad_map, const CUtensorMap& input_map,
                                       const Gather& grad_gather) {
    const int boxes = box_count();
    const int box_rows = tiling_.boxes.rows;
    for_each_stage([&](int position) {
      ring_.start_loading(tiling_.grad_bytes() + boxes * box_rows * kRowBytes);
#pragma unroll 1
      for (int block = 0; block < tiling_.out_blocks; ++block) {
        tma_load_pixels(ring_.stage() + block * kBlockBytes, grad_map, grad_gather, position, {},
                        at_.first_out_channel + block * kBlock, ring_.full());
      }
#pragma unroll 1
      for (int box = 0; box < boxes; ++box) {
        const WeightTiling::ColumnBlock block = at_.column_block(tiling_, kHalo ? 0 : box);
        tma_load_pixels(input_stage() + box * box_rows * kRowBytes, input_map, gather_,
                        position + (kHalo ? box * box_rows : 0), block.tap, block.first_channel, ring_.full());
      }
    });
  }

  /// The prologue. Each warp rewrites a range of the stage's rows, which spans at most two blocks of columns.
  __device__ __forceinline__ void transform(const ChainView& chain, int warp) {
    const int rows = box_count() * tiling_.boxes.rows;
    const int runs = ceil_div(rows, kWarp);
    const int begin = runs * warp / kPrologueWarps * kWarp;
    const int end = runs * (warp + 1) / kPrologueWarps * kWarp;
    const int first_box = kHalo ? 0 : begin / kBlock;
    const int middle = kHalo ? end : lesser(end, (first_box + 1) * kBlock);

    const auto run_of = [&](int box, int from, int to) {
      const WeightTiling::ColumnBlock block = at_.column_block(tiling_, box);
      const int pack = block.first_channel / kPack + pack_in_row();
      const bool has_channels = pack * kPack < chain.channels;
      return [=, this, steps = ChainSteps<PackedAccess<T>>(chain, has_channels ? pack : 0)](int position) {
#pragma unroll 1
        for (int row = from; row < to; row += kWarp) {
          transform_rows(steps, gather_, input_stage() + row * kRowBytes, rows - row, position + row - box * kBlock,
                         block.tap, has_channels);
        }
      };
    };
    const auto first_run = run_of(first_box, begin, middle);
    const auto second_run = run_of(first_box + 1, middle, end);
    for_each_stage([&](int position) {
      ring_.full().wait(ring_.parity);
      first_run(position);
      if (!kHalo) second_run(position);
      fence_proxy_async();
      ring_.ready().arrive();
    });
  }

  __device__ __forceinline__ void multiply(int warp) {
    const int group = warp / kWarpgroupWarps;
    const int out_block = tiling_.out_blocks == 2 ? group : 0;
    const int first_block = tiling_.out_blocks == 2 ? 0 : group * kBlocksPerGroup;
    const int input_offset =
        kHalo ? gather_.shift(group * gather_.y.offset_step, 0) * kRowBytes : first_block * kBlockBytes;
    const int block_distance = kHalo ? gather_.x.offset_step * kRowBytes : kBlockBytes;
    const bool waits_for_prologue = kernel_.has_prologue();
    WgmmaAccumulators<T, kWidth> tile;
    Barrier used;
    for_each_stage([&](int /*position*/) {
      ring_.wait_until_usable(waits_for_prologue);
      tile.template mma_async<kStepPositions / 16, true, true>(
          matrix_descriptor(ring_.stage() + out_block * kBlockBytes),
          matrix_descriptor(input_stage() + input_offset, block_distance));
      tile.wait_for_earlier();
      if (used.address != 0 && lane_index() == 0) used.arrive();
      used = ring_.empty();
    });
    tile.wait_for_all();

    const int row = at_.first_out_channel + out_block * kBlock + warp % kWarpgroupWarps * 16 + lane_index() / 4;
#pragma unroll
    for (int i = 0; i < kBlocksPerGroup; ++i) {
      store_partials(kernel_, at_.split, row, at_.column_block(tiling_, first_block + i), tile.accum + i * kBlock / 2);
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

template <class T, int kWidth, int kGroups>
__global__ void __launch_bounds__(threads_for(kGroups), 1)
    hopper_weight_gradient([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap grad,
                           [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap input,
                           [[maybe_unused]] const HT_GRID_CONSTANT Gather grad_gather,
                           [[maybe_unused]] const HT_GRID_CONSTANT FusedWeightGradient kernel) {
#ifdef HT_HOPPER_KERNELS
  HopperWeightGradient<T, kWidth, kGroups>(kernel).run(grad, input, grad_gather);
#endif
}

template <class T>
auto* kernel_for(const WeightTiling& tiling) {
  if (tiling.gather.halo) return hopper_weight_gradient<T, 192, 3>;
  if (tiling.width == 256) return hopper_weight_gradient<T, 256, 2>;
  return tiling.width == 192 ? hopper_weight_gradient<T, 192, 2> : hopper_weight_gradient<T, 128, 2>;
}

}  // namespace

void run_on_hopper(const FusedWeightGradient& kernel, GpuStream stream) {
  const WeightTiling& tiling = kernel.tiling;
  const Gather grad_gather = tiling.gather.over_result(tiling.out_channels);
  visit_half(kernel.problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(kernel_for<T>(tiling),
                 {dim3(tiling.out_tiles, tiling.column_tiles, tiling.split_k), threads_for(tiling.gather.halo ? 3 : 2),
                  kHopperSharedBytes},
                 stream, map_pixels(kernel.output_grad, grad_gather, tiling.step_positions),
                 map_pixels(kernel.activations.source, tiling.gather, tiling.boxes.rows), grad_gather, kernel);
  });
}

}  // namespace halftone::detail
