// The prologue and the epilogues, which the Hopper kernels and the portable ones share.
#pragma once

#include "layers/conv/own/forms.cuh"
#include "layers/conv/own/shared_tile.cuh"

namespace halftone::detail {

/// A warp takes a tile's rows in bands of 16. Eight lanes span a row, so a lane has one pack in every fourth row.
constexpr int kBandRows = 16;
constexpr int kRowsPerLane = kBandRows * kPacksPerRow / kWarp;
__device__ __forceinline__ int row_in_band(int i) { return i * (kWarp / kPacksPerRow) + lane_index() / kPacksPerRow; }
/// `rows` has a bit for each row, counted from the lane's first.
__device__ __forceinline__ bool has_row(unsigned rows, int i) { return (rows >> i * (kWarp / kPacksPerRow) & 1) != 0; }
constexpr unsigned kBitsOfBand = 0x1111;
/// Where rows are narrow, with half a block of channels, eight lanes span two of them.
__device__ __forceinline__ int pack_in_row(bool is_narrow = false) { return lane_index() & (is_narrow ? 3 : 7); }

template <class Access, class T>
__device__ __forceinline__ Pack<T> rounded_value(const ChainSteps<Access>& steps, const Pack<T>& source) {
  float values[kPack];
  steps.norm_output(source, values);
#if __CUDA_ARCH__ >= 800
  const bool is_capped = steps.chain.last.kind == ActivationKind::Relu6;
  if (is_capped || steps.chain.last.kind == ActivationKind::Relu) {
    // The conversion applies a ReLU for free, and keeps NaN.
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < kPack / 2; ++i) {
      if constexpr (kIsFp16<T>) {
        asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pack.word[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
        if (is_capped) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pack.word[i]) : "r"(pair_of<T>(6, 6)));
      } else {
        asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pack.word[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
        if (is_capped) asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(pack.word[i]) : "r"(pair_of<T>(6, 6)));
      }
    }
    return pack;
  }
#endif
  steps.chain.last.template apply<Access::kCurves>(values);
  return pack_of<T>(values);
}

/// Applies the chain to one pack of loaded activations. The caller skips padding, which must stay zero.
template <class Access, class T>
__device__ __forceinline__ Pack<T> apply_prologue(const ChainSteps<Access>& steps, const Pack<T>& source) {
  const Pack<T> value = rounded_value(steps, source);
  return steps.chain.recentre ? add_packs(value, steps.recentre) : value;
}

/// One thread's share of a chain's pass (chain/kernels.h), run on a tile of results in shared memory. One warp has a
/// scheduler to itself here, so each branch costs it as much as several instructions. A row without a result therefore
/// takes the inputs of another pixel, and only its stores and sums are left out.
template <class Pass, class Access>
class Epilogue {
 public:
  using T = typename Access::Element;
  using Worker = typename Pass::template Worker<PredicatedAccess<Access>>;
  struct Band {
    int pixels[kRowsPerLane];  ///< Of the result.
    unsigned live;             ///< See has_row().
    typename Worker::Loaded loaded[kRowsPerLane];
  };

  /// With `joins_bands`, for at most half a block of channels, the lanes that would have none take band 1. Band 0 then
  /// stands for both, and a slot of partial results for two of half the width.
  __device__ __forceinline__ Epilogue(const FusedConv<Pass>& kernel, const Pass& pass, int first_channel,
                                      bool joins_bands = false)
      : kernel_(kernel),
        pack_(pack_in_row(joins_bands)),
        added_rows_(pack_ == pack_in_row() ? 0 : kBandRows),
        first_channel_(first_channel < pass.chain.channels ? first_channel : 0),
        has_channels_(first_channel + pack_ * kPack < pass.chain.channels),
        worker_(pass, has_channels_ ? first_channel / kPack + pack_ : 0),
        result_(kernel.result_coding, pass.chain.channels, worker_.steps.first) {}

  /// Lane i gets the result pixel of `position` + i, or -1. A warp's 32 pixels make two bands.
  __device__ __forceinline__ int find_pixels(int position, Gather::Phase phase) const {
    const Gather& gather = kernel_.tiling.gather;
    return gather.result_pixel(gather.place(position + lane_index()), phase);
  }

  /// Issues the global loads of the pass's other inputs for band `which`, 0 or 1, of those two.
  __device__ __forceinline__ Band fetch(int lane_pixel, int which) const {
    Band band;
    const unsigned all_live = __ballot_sync(~0U, lane_pixel >= 0);
    const int first_row = which * kBandRows | added_rows_;
    // If all warps took the same pixel, they would wait for the one slice of L2 that holds it.
    const int stand_in = __shfl_sync(~0U, greater(lane_pixel, 0), __ffs(all_live) - 1);
    band.live = has_channels_ ? all_live >> (first_row + row_in_band(0)) : 0;
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      band.pixels[i] = __shfl_sync(~0U, lane_pixel >= 0 ? lane_pixel : stand_in, first_row + row_in_band(i));
      band.loaded[i] = worker_.load(band.pixels[i]);
    }
    return band;
  }

  /// Waits for a band's loads. A scoreboard counts loads without telling them apart, so one that is still open at the
  /// start of a loop makes every round wait for the loads that it has just issued for the next.
  __device__ __forceinline__ static void await(const Band& band) {
    unsigned words[sizeof(band.loaded) / sizeof(unsigned)];
    memcpy(words, band.loaded, sizeof(words));
    unsigned any = 0;
#pragma unroll
    for (const unsigned word : words) any |= word;
    asm volatile("nanosleep.u32 %0;" ::"r"(any >> 31));
  }

  /// Prefetches into L2 what fetch() will load for both bands.
  __device__ __forceinline__ void prefetch(int lane_pixel) const {
    const auto ask = [lane_pixel](const void* address) {
      asm volatile(
          "{\n.reg .pred exists;\nsetp.ge.s32 exists, %1, 0;\n@exists prefetch.global.L2 [%0];\n}" ::"l"(address),
          "r"(lane_pixel));
    };
    const Pass& pass = worker_.kernel;
    const auto pack_at = [&](int pitch) {
      return static_cast<unsigned>(lane_pixel) * (static_cast<unsigned>(pitch) / kPack) +
             static_cast<unsigned>(first_channel_) / kPack;
    };
    const int second_half = first_channel_ + kBlock / 2 < pass.chain.channels ? kPacksPerRow / 2 : 0;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const InputRows input = pass.prefetched_input(index);
      if (!input) continue;
      ask(input.as<typename Access::Raw>() + pack_at(input.pitch));
      ask(input.as<typename Access::Raw>() + (pack_at(input.pitch) + second_half));
    }
    if constexpr (std::is_same_v<Pass, ChainGradientSums>) {
      if (pass.mask != nullptr) ask(pass.mask + pack_at(pass.chain.channels));
    }
  }

  /// Runs the pass on a band whose results are at the shared address `rows`, and stores them if they are kept.
  __device__ __forceinline__ void finish(const Band& band, unsigned rows) {
    rows += added_rows_ * kRowBytes;
    if constexpr (std::is_same_v<Pass, ChainStatistics>) {
      const int count = __popc(band.live & kBitsOfBand);
      if (rows_ == 0 && count > 0) {
        const int first = __ffs(band.live & kBitsOfBand) - 1 + row_in_band(0);
        worker_.start(load_shared<T>(pack_address(rows, first, pack_)));
      }
      rows_ += count;
    }
    Pack<T> results[kRowsPerLane];
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) results[i] = load_shared<T>(pack_address(rows, row_in_band(i), pack_));
    // Keeps the loads together. The compiler would move each to just before its use.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      worker_.steps.is_live = has_row(band.live, i);
      const int64_t index = worker_.steps.offset(band.pixels[i]);
      if constexpr (Access::kCodes == Codes::None) {
        store_pack_if(has_row(kernel_.result ? band.live : 0, i), kernel_.result.template as<T>() + index, results[i]);
      } else if (keeps_codes()) {
        float values[kPack];
        unpack(results[i], values);
        result_.store(worker_.steps, kernel_.result, index, values);
      }
      worker_.use(band.pixels[i], results[i], band.loaded[i]);
    }
  }

  /// Comes after the last band.
  __device__ __forceinline__ void finish() {
    worker_.finish();
    result_.finish();
  }

  /// Leaves this thread's sums in a table [slots, channels of the tile] for merge_partials().
  __device__ __forceinline__ void leave_partials(unsigned table, int slot, int tile_channels, int block) const {
    auto* mine =
        shared_pointer<typename Pass::Partial>(table) + slot * tile_channels + block * kBlock + pack_in_row() * kPack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) mine[i] = worker_.partial(i, static_cast<float>(rows_));
  }

 private:
  /// Whether an FP8 result is stored. For the forms, this is known as they are compiled.
  __device__ __forceinline__ bool keeps_codes() const {
    if constexpr (std::is_same_v<Pass, ChainStatistics>) return true;
    if constexpr (std::is_same_v<Pass, ChainGradientSums>) return !worker_.kernel.inner_grad;
    if constexpr (std::is_same_v<Pass, ChainForward>) return worker_.kernel.keeps_source;
  }

  const FusedConv<Pass>& kernel_;
  int pack_;
  int added_rows_;
  int first_channel_;
  bool has_channels_;
  Worker worker_;
  Writer<Access::kCodes, Fp8Format::E4M3, !std::is_same_v<Pass, ChainGradientSums>> result_;
  int rows_ = 0;
};

__device__ __forceinline__ GradientSums merge_slots(const GradientSums* column, int slots, int pitch) {
  GradientSums total{};
#pragma unroll 4
  for (int slot = 0; slot < slots; ++slot) total.merge(column[slot * pitch]);
  return total;
}

/// The kernel's last microseconds are spent here, so it takes two passes, whose steps do not wait for a division. The
/// first finds a mean to take the deviations from.
__device__ __forceinline__ Moments merge_slots(const Moments* column, int slots, int pitch) {
  float count = 0;
  float sum = 0;
#pragma unroll 4
  for (int slot = 0; slot < slots; ++slot) {
    count += column[slot * pitch].count;
    sum += column[slot * pitch].count * column[slot * pitch].mean;
  }
  const float share = __frcp_rn(greater(count, 1.0F));
  const float pivot = sum * share;
  float squares = sum = 0;
#pragma unroll 4
  for (int slot = 0; slot < slots; ++slot) {
    const Moments each = column[slot * pitch];
    const float weighted = each.count * (each.mean - pivot);
    sum += weighted;
    squares += each.squares + weighted * (each.mean - pivot);
  }
  return {count, pivot + sum * share, squares - sum * sum * share, 0};
}

/// Thread `index` merges the slots of that channel of the tile, and writes the thread block's partial result.
template <class Pass>
__device__ __forceinline__ void merge_partials(const Pass& pass, unsigned table, int slots, int tile_channels,
                                               int first_channel, int part, int index) {
  if (index >= tile_channels || first_channel + index >= pass.chain.channels) return;
  const auto* column = shared_pointer<typename Pass::Partial>(table) + index;
  pass.partials[int64_t{first_channel + index} * pass.parts + part] = merge_slots(column, slots, tile_channels);
}

/// Stores a thread's four accumulators of one m16n8 tile of a weight gradient: columns `column` and `column + 1` of
/// rows `row` and `row + 8`.
__device__ __forceinline__ void store_dense_partials(const FusedWeightGradient& kernel, int split, int row,
                                                     const WeightTiling::ColumnBlock& block, int column,
                                                     float upper_left, float upper_right, float lower_left,
                                                     float lower_right) {
  const WeightTiling& tiling = kernel.tiling;
  const int channel = block.first_channel + column;
  if (channel >= tiling.gather.channels) return;
  float* target = kernel.split_k_partials + (int64_t{split} * tiling.out_channels + row) * tiling.columns() +
                  block.tap.index * tiling.gather.channels + channel;
  if (row < tiling.out_channels) *reinterpret_cast<float2*>(target) = {upper_left, upper_right};
  if (row + 8 < tiling.out_channels)
    *reinterpret_cast<float2*>(target + 8 * tiling.columns()) = {lower_left, lower_right};
}

/// The same for a grouped convolution, which keeps a sum only if its row and its column are of one group.
__device__ __forceinline__ void store_grouped_partial(const FusedWeightGradient& kernel, int split, int row, int tap,
                                                      int channel, float sum) {
  const WeightTiling& tiling = kernel.tiling;
  const int width = tiling.gather.group_width;
  if (row >= tiling.out_channels || (row ^ channel) >= width) return;
  kernel.split_k_partials[((int64_t{split} * tiling.out_channels + row) * tiling.gather.taps() + tap) * width +
                          (channel & (width - 1))] = sum;
}

/// `accum` is a thread's fragments of m16n8 tiles side by side, which span the first kColumns of one block.
template <int kColumns = kBlock>
__device__ __forceinline__ void store_partials(const FusedWeightGradient& kernel, int split, int row,
                                               const WeightTiling::ColumnBlock& block, const float* accum) {
  const int column = lane_index() % 4 * 2;
  if (kernel.tiling.gather.is_grouped()) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      store_grouped_partial(kernel, split, row + (i & 2) * 4, block.tap.index,
                            block.first_channel + i / 4 * 8 + column + i % 2, accum[i]);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 4) {
    store_dense_partials(kernel, split, row, block, 2 * i + column, accum[i], accum[i + 1], accum[i + 2], accum[i + 3]);
  }
}

/// A thread block's tile of a weight gradient. Adjacent blocks have the same split, so they read the same pixels from
/// L2.
struct WeightTile {
  int first_out_channel;
  int column_tile;
  int split;

  __device__ explicit WeightTile(const WeightTiling& tiling)
      : first_out_channel(blockIdx.x * tiling.out_blocks * kBlock), column_tile(blockIdx.y), split(blockIdx.z) {}

  __device__ __forceinline__ WeightTiling::ColumnBlock column_block(const WeightTiling& tiling, int block) const {
    return tiling.column_block(first_out_channel, column_tile, block);
  }
};

}  // namespace halftone::detail
