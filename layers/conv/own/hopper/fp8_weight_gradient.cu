// The weight gradient of FP8 operands on Hopper. K is positions, but an FP8 wgmma takes only operands whose K is
// contiguous, so both are transposed on chip:
//
//   A, the input (M: 64 channels)      the consumers load it into registers, from any row of a stage. So with a halo
//                                      one stage serves all taps, and each of three consumers takes a filter row
//   B, the output's gradient (N)       three warps of the last warpgroup rewrite it in place. The fourth issues the
//   loads
//
// Without a halo, each of two consumers takes one block of 64 or 128 input channels at one tap.
//
// An FP8 wgmma keeps only about 14 bits of its sums. Where registers allow, each step's products are added to FP32
// sums. Otherwise the accumulators are added to the thread block's partial result every kMostPositions, and start
// again.
#include "core/kernels/start.cuh"
#include "layers/conv/own/hopper/wgmma.cuh"

namespace halftone::detail {
namespace {

#ifdef HT_HOPPER_KERNELS
constexpr int kDepth = 32;     ///< The positions of one wgmma.
constexpr int kFragment = 16;  ///< The channels that a warp loads at once.
constexpr int kMostPositions = 8192;

/// The address of a fragment's channels in a row of a swizzled tile.
template <int kBytesOfRow>
__device__ __forceinline__ unsigned fragment_address(unsigned tile, int row, int fragment) {
  return tile + row * kBytesOfRow + ((fragment ^ (kBytesOfRow == 128 ? row & 7 : row >> 1 & 3)) << 4);
}

/// Loads 16 channels at 32 positions as the A of an mma.m16n8k32. Each lane gives its position's address. ldmatrix
/// moves pairs of codes, so rows 0 to 7 get the even channels and the others the odd ones. It also permutes the
/// positions, which does not matter, since both operands come through here.
__device__ __forceinline__ void load_transposed(unsigned (&fragment)[4], unsigned address) {
  unsigned pairs[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(address)
               : "memory");
#pragma unroll
  for (int i = 0; i < 4; ++i) fragment[i] = __byte_perm(pairs[i & 2], pairs[i | 1], i % 2 == 0 ? 0x6420 : 0x7531);
}

/// The wgmma descriptor of a B without a swizzle: [N / 8, 2, 8 channels, 16 positions].
__device__ __forceinline__ std::uint64_t transposed_descriptor(unsigned address) {
  return std::uint64_t{256 / 16} << 32 | 128 / 16 << 16 | (address / 16 & 0x3FFF);
}

/// The sum of eight E4M3 codes. Their few digits lose next to nothing in FP16.
__device__ __forceinline__ float sum_of_codes(unsigned first, unsigned second) {
  float sum = 0;
#ifdef __CUDA_ARCH__
  Pack<Float16> halves;
  widen_four(first, halves.word);
  widen_four(second, halves.word + 2);
  const auto pair = [&](int i) { return same_bits<__half2>(halves.word[i]); };
  const float2 sums = __half22float2(__hadd2(__hadd2(pair(0), pair(1)), __hadd2(pair(2), pair(3))));
  sum = sums.x + sums.y;
#endif
  return sum;
}

/// kInputs and kOutputs are the channels in a row of each operand's stage.
template <int kInputs, int kOutputs, bool kHalo>
class Fp8WeightGradient {
 public:
  __device__ __forceinline__ explicit Fp8WeightGradient(const FusedWeightGradient& kernel)
      : kernel_(kernel),
        tiling_(kernel.tiling),
        gather_(kernel.tiling.gather),
        at_(tiling_),
        ring_{shared_memory() + kBarrierBytes, kGradBytes + tiling_.boxes.bytes(), tiling_.stages, shared_memory()} {}

  __device__ __forceinline__ void run(const CUtensorMap& grad_map, const CUtensorMap& input_map,
                                      const Gather& grad_gather) {
    if (threadIdx.x < kMostStages) {
      ring_.init(threadIdx.x, kTransposingWarps * kWarp, kGroups * kWarpgroupWarps);
      if (threadIdx.x < 2) prefetch_tensor_map(threadIdx.x == 0 ? grad_map : input_map);
      fence_proxy_async();
    }
    __syncthreads();
    await_earlier_kernels();

    const int role = warp_index() - kGroups * kWarpgroupWarps;
    if (role < 0) {
      set_warpgroup_registers<kHalo ? 152 : 208>();
      kernel_.grad_coding.format == Fp8Format::E4M3 ? multiply<Fp8Format::E4M3>(warp_index())
                                                    : multiply<Fp8Format::E5M2>(warp_index());
    } else {
      set_warpgroup_registers<kHalo ? 56 : 88>();
      if (role < kTransposingWarps) {
        transpose(role);
      } else if (elect_one()) {
        load(grad_map, input_map, grad_gather);
      }
    }
  }

 private:
  static constexpr int kGroups = kHalo ? 3 : 2;
  static constexpr int kTransposingWarps = 3;
  static constexpr int kStepPositions = kHalo ? 2 * kBlock : kBlock;
  static constexpr int kGradBytes = kStepPositions * kOutputs;
  /// A consumer's tiles of 64 input channels: its filter row's taps, or the halves of its block.
  static constexpr int kTiles = kHalo ? 3 : kInputs / kBlock;
  static constexpr bool kPromotes = !kHalo && kTiles * kOutputs <= 2 * kBlock;
  using Tile = WgmmaAccumulators<Float16, kOutputs>;

  /// Boxes past the last column are not loaded, and their consumers idle.
  __device__ __forceinline__ int box_count() const {
    return kHalo ? tiling_.boxes.count : lesser(kGroups, tiling_.column_blocks() - at_.column_tile * kGroups);
  }

  /// The tiles take turns at a bias's sums, so then none may skip a step.
  template <class Visit>
  __device__ __forceinline__ void for_each_stage(const Visit& visit) {
    for_each_stage(at_.split, tiling_.steps, visit);
  }
  template <class Visit>
  __device__ __forceinline__ void for_each_stage(int first, int end, const Visit& visit) {
    const int offset_y = at_.column_block(tiling_, 0).tap.y;
    const bool skips = !kHalo && tiling_.skips_padding && kernel_.bias_partials == nullptr &&
                       at_.column_block(tiling_, box_count() - 1).tap.y == offset_y;
#pragma unroll 1
    for (int step = first; step < end; step += tiling_.split_k) {
      if (skips && tiling_.is_idle(step * kStepPositions, offset_y)) continue;
      visit(step * kStepPositions);
      ring_.advance();
    }
  }

  __device__ __forceinline__ void load(const CUtensorMap& grad_map, const CUtensorMap& input_map,
                                       const Gather& grad_gather) {
    const int boxes = box_count();
    const int box_rows = tiling_.boxes.rows;
    WeightTiling::ColumnBlock blocks[kHalo ? 1 : kGroups];
#pragma unroll
    for (int box = 0; box < (kHalo ? 1 : kGroups); ++box) blocks[box] = at_.column_block(tiling_, box);
    for_each_stage([&](int position) {
      ring_.start_loading(kGradBytes + boxes * box_rows * kInputs);
      tma_load_pixels(ring_.stage(), grad_map, grad_gather, position, {}, at_.first_out_channel, ring_.full());
      const auto load_box = [&](int box, int first_position, const WeightTiling::ColumnBlock& block) {
        tma_load_pixels(ring_.stage() + kGradBytes + box * box_rows * kInputs, input_map, gather_, first_position,
                        block.tap, block.first_channel, ring_.full());
      };
      if constexpr (kHalo) {
#pragma unroll 1
        for (int box = 0; box < boxes; ++box) load_box(box, position + box * box_rows, blocks[0]);
      } else {
#pragma unroll
        for (int box = 0; box < kGroups; ++box) {
          if (box < boxes) load_box(box, position, blocks[box]);
        }
      }
    });
  }

  /// The warps take turns at the runs of 32 positions, each of which keeps its place in the stage.
  __device__ __forceinline__ void transpose(int warp) {
    constexpr int kFragments = kOutputs / kFragment;
    constexpr int kRuns = kStepPositions / kDepth;
    const int lane = lane_index();
    const bool sums_for_bias = !kHalo && kernel_.bias_partials != nullptr;
    float sums[kFragments][2] = {};
    int stages_to_skip = at_.column_tile;
    int run = warp;
    for_each_stage([&](int /*position*/) {
      const bool sums_stage = sums_for_bias && stages_to_skip-- == 0;
      if (sums_stage) stages_to_skip = tiling_.column_tiles - 1;
      ring_.full().wait(ring_.parity);
#pragma unroll 1
      for (; run < kRuns; run += kTransposingWarps) {
        const unsigned start = ring_.stage() + run * kDepth * kOutputs;
        unsigned fragments[kFragments][4];
#pragma unroll
        for (int i = 0; i < kFragments; ++i) load_transposed(fragments[i], fragment_address<kOutputs>(start, lane, i));
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kFragments; ++i) {
          const unsigned(&each)[4] = fragments[i];
          asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                           start + i * kFragment * kDepth + lane * 16),
                       "r"(each[0]), "r"(each[2]), "r"(each[1]), "r"(each[3])
                       : "memory");
        }
        if (sums_stage) {
#pragma unroll
          for (int i = 0; i < 2 * kFragments; ++i)
            sums[i / 2][i % 2] += sum_of_codes(fragments[i / 2][i % 2], fragments[i / 2][i % 2 + 2]);
        }
      }
      run -= kRuns;
      fence_proxy_async();
      ring_.ready().arrive();
    });
    if (sums_for_bias) store_bias_partials(sums, warp);
  }

  __device__ __forceinline__ void store_bias_partials(const float (&sums)[kOutputs / kFragment][2], int warp) const {
    const int lane = lane_index();
    const int part = (at_.split * tiling_.column_tiles + at_.column_tile) * kTransposingWarps + warp;
    const float scale = kernel_.grad_coding.scale->scale;
#pragma unroll
    for (int i = 0; i < 2 * kOutputs / kFragment; ++i) {
      float sum = sums[i / 2][i % 2];
      sum += __shfl_xor_sync(~0U, sum, 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      const int channel = at_.first_out_channel + i / 2 * kFragment + lane / 4 * 2 + i % 2;
      if (lane % 4 == 0 && channel < tiling_.out_channels)
        kernel_.bias_partials[int64_t{channel} * tiling_.bias_parts() + part] = {sum * scale, 0};
    }
  }

  template <Fp8Format kGradFormat>
  __device__ __forceinline__ void multiply(int warp) {
    const int group = warp / kWarpgroupWarps;
    if (!kHalo && group >= box_count()) {
      return for_each_stage([&](int /*position*/) {
        ring_.wait_until_usable(true);
        if (lane_index() == 0) ring_.empty().arrive();
      });
    }
    unsigned offsets[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const int row = kHalo ? gather_.shift(group * gather_.y.offset_step, i * gather_.x.offset_step) : group * kBlock;
      offsets[i] = fragment_address<kInputs>(kGradBytes, row + lane_index(),
                                             (kHalo ? 0 : i * kWarpgroupWarps) + warp % kWarpgroupWarps);
    }
    const int span = kPromotes ? tiling_.steps : kMostPositions / kStepPositions * tiling_.split_k;
#pragma unroll 1
    for (int first = at_.split; first < tiling_.steps; first += span) {
      Tile sums[kTiles];
      Tile products[kPromotes ? kTiles : 1];
      Tile* tiles = kPromotes ? products : sums;
      // A run's fragments are loaded while the run before it is multiplied.
      unsigned fragments[2][kTiles][4];
      Barrier used;
      const auto finish_stage = [&] {
        if (used.address != 0 && lane_index() == 0) used.arrive();
        used = {};
      };
      for_each_stage(first, lesser(first + span, tiling_.steps), [&](int /*position*/) {
        ring_.wait_until_usable(true);
#pragma unroll
        for (int run = 0; run < kStepPositions / kDepth; ++run) {
#pragma unroll
          for (int i = 0; i < kTiles; ++i)
            load_transposed(fragments[run % 2][i], ring_.stage() + offsets[i] + run * kDepth * kInputs);
          const std::uint64_t grad = transposed_descriptor(ring_.stage() + run * kDepth * kOutputs);
          begin_wgmmas();
#pragma unroll
          for (int i = 0; i < kTiles; ++i) {
            run == 0 ? tiles[i].template fp8_mma<kGradFormat, !kPromotes>(fragments[0][i], grad)
                     : tiles[i].template fp8_mma<kGradFormat, true>(fragments[run % 2][i], grad);
          }
          commit_wgmmas();
          if constexpr (!kPromotes) {
            Tile::wait_for_earlier();
            if (run == 0) finish_stage();
          }
        }
        used = ring_.empty();
        if constexpr (kPromotes) {
#pragma unroll
          for (Tile& tile : products) tile.wait_for_all();
          finish_stage();
#pragma unroll
          for (int i = 0; i < kTiles * kOutputs / 2; ++i)
            sums[i / (kOutputs / 2)].accum[i % (kOutputs / 2)] +=
                products[i / (kOutputs / 2)].accum[i % (kOutputs / 2)];
        }
      });
#pragma unroll
      for (Tile& tile : sums) tile.wait_for_all();
      finish_stage();
      store(sums, warp, first != at_.split);
    }
  }

  /// Writes or adds the thread's share of the partial result, which no other thread touches. Its two rows are adjacent
  /// input channels, and its columns are output channels in the order of load_transposed().
  __device__ __forceinline__ void store(const Tile (&tiles)[kTiles], int warp, bool adds) const {
    // Hides that the addresses never change, or the compiler would keep them in registers that the products need.
    asm volatile("" : "+r"(warp));
    const float scale = kernel_.grad_coding.scale->scale * kernel_.activations.source_coding.scale->scale;
    const int group = warp / kWarpgroupWarps;
    const int first_output = at_.first_out_channel + lane_index() % 4 * 4;
    const int columns = tiling_.columns();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const WeightTiling::ColumnBlock block = at_.column_block(tiling_, kHalo ? 3 * group + tile : group);
      const int input =
          block.first_channel + (kHalo ? 0 : tile * kBlock) + warp % kWarpgroupWarps * kFragment + lane_index() / 4 * 2;
      if (input >= gather_.channels) continue;
      float* first = kernel_.split_k_partials + (int64_t{at_.split} * tiling_.out_channels + first_output) * columns +
                     block.tap.index * gather_.channels + input;
#pragma unroll
      for (int i = 0; i < kOutputs / 4; ++i) {
        const int output = i / 4 * kFragment + i % 2 * 2 + i / 2 % 2;
        if (at_.first_out_channel + i / 4 * kFragment >= tiling_.out_channels) break;
        const float* pair = tiles[tile].accum + i / 2 * 4 + i % 2;
        float* target = first + output * columns;
        if (adds) {
          asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(target), "f"(pair[0] * scale), "f"(pair[2] * scale)
                       : "memory");
        } else {
          *reinterpret_cast<float2*>(target) = {pair[0] * scale, pair[2] * scale};
        }
      }
    }
  }

  const FusedWeightGradient& kernel_;
  const WeightTiling& tiling_;
  const Gather& gather_;
  WeightTile at_;
  Ring ring_;
};
#endif

template <int kInputs, int kOutputs, bool kHalo = false>
__global__ void __launch_bounds__(kHalo ? 512 : 384, 1)
    hopper_fp8_weight_gradient([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap grad,
                               [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap input,
                               [[maybe_unused]] const HT_GRID_CONSTANT Gather grad_gather,
                               [[maybe_unused]] const HT_GRID_CONSTANT FusedWeightGradient kernel) {
#ifdef HT_HOPPER_KERNELS
  Fp8WeightGradient<kInputs, kOutputs, kHalo>(kernel).run(grad, input, grad_gather);
#endif
}

auto* fp8_kernel_for(const WeightTiling& tiling) {
  if (tiling.gather.halo) return hopper_fp8_weight_gradient<64, 64, true>;
  if (tiling.out_blocks == 2)
    return tiling.block_channels == 128 ? hopper_fp8_weight_gradient<128, 128> : hopper_fp8_weight_gradient<64, 128>;
  return tiling.block_channels == 128 ? hopper_fp8_weight_gradient<128, 64> : hopper_fp8_weight_gradient<64, 64>;
}

}  // namespace

void run_fp8_on_hopper(const FusedWeightGradient& kernel, GpuStream stream) {
  const WeightTiling& tiling = kernel.tiling;
  const Gather grad_gather = tiling.gather.over_result(tiling.out_channels);
  start_kernel(
      fp8_kernel_for(tiling),
      {dim3(tiling.out_tiles, tiling.column_tiles, tiling.split_k), tiling.gather.halo ? 512 : 384, kHopperSharedBytes},
      stream, map_pixels(kernel.output_grad, grad_gather, {tiling.step_positions, 1, tiling.out_blocks * kBlock}),
      map_pixels(kernel.activations.source, tiling.gather, tiling.boxes), grad_gather, kernel);
}

}  // namespace halftone::detail
