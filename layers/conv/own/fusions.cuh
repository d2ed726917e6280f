// The prologue and the epilogues, which the Hopper kernels and the portable ones share.
#pragma once

#include "layers/conv/own/shared_tile.cuh"

namespace halftone::detail {

/// A warp takes rows in bands: each lane has one pack of channels in every fourth row.
constexpr int kBandRows = 16;
constexpr int kRowsPerLane = kBandRows * kPacksPerRow / kWarp;
__device__ __forceinline__ int row_in_band(int i) { return i * (kWarp / kPacksPerRow) + lane_index() / kPacksPerRow; }
__device__ __forceinline__ int pack_in_row() { return lane_index() % kPacksPerRow; }

/// Calls visit(chain). The commonest form, a norm and a ReLU, gets its own copy of the code without the branches.
template <class Visit>
__device__ __forceinline__ void visit_form(const ChainView& chain, const Visit& visit) {
  if (chain.bias || chain.before_norm || chain.norm == nullptr || chain.last.kind != ActivationKind::Relu) {
    visit(chain);
  } else {
    ChainView known = chain;
    known.bias = {};
    known.before_norm = {};
    known.last = {ActivationKind::Relu};
    __builtin_assume(known.norm != nullptr);
    visit(known);
  }
}

/// The caller leaves padding out, so that it stays zero.
template <class T>
__device__ __forceinline__ Pack<T> apply_prologue(const ChainSteps<PackedAccess<T>>& steps, const Pack<T>& source) {
  float values[kPack];
  steps.norm_output(source, values);
  steps.chain.last.template apply<false>(values);
  return pack_of<T>(values);
}

/// One thread's share of a pass over results that lie in shared memory.
template <class Pass, class T>
class Epilogue {
 public:
  using Worker = typename Pass::template Worker<PackedAccess<T>>;
  struct Band {
    int pixels[kRowsPerLane];  ///< Of the result; -1 where a row gives none.
    typename Worker::Loaded loaded[kRowsPerLane];
  };

  __device__ __forceinline__ Epilogue(const FusedConv<Pass>& kernel, const Pass& pass, int first_channel)
      : kernel_(kernel),
        has_channels_(first_channel + pack_in_row() * kPack < pass.chain.channels),
        worker_(pass, has_channels_ ? first_channel / kPack + pack_in_row() : 0) {}

  /// Starts the loads of the band that begins at a position.
  __device__ __forceinline__ Band fetch(int position, Gather::Phase phase) const {
    Band band;
    find_pixels(position, phase, band.pixels);
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) band.loaded[i] = worker_.load(greater(band.pixels[i], 0));
    return band;
  }

  __device__ __forceinline__ void prefetch(int position, Gather::Phase phase) const {
    int pixels[kRowsPerLane];
    find_pixels(position, phase, pixels);
#pragma unroll
    for (const int pixel : pixels) worker_.prefetch(greater(pixel, 0));
  }

  /// `rows` is the address of the band's results.
  __device__ __forceinline__ void finish(const Band& band, unsigned rows) {
    Pack<T> results[kRowsPerLane];
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i)
      results[i] = load_shared<T>(pack_address(rows, row_in_band(i), pack_in_row()));
    if (std::is_same_v<Pass, ChainStatistics> && rows_ == 0) {
#pragma unroll
      for (int i = 0; i < kRowsPerLane; ++i) {
        if (band.pixels[i] >= 0) worker_.start(results[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      if (band.pixels[i] < 0) continue;
      const int64_t offset = int64_t{band.pixels[i]} * worker_.steps.chain.channels + worker_.steps.first;
      if (kernel_.result) store_pack(kernel_.result.template as<T>() + offset, results[i]);
      worker_.use(band.pixels[i], results[i], band.loaded[i]);
      ++rows_;
    }
  }

  /// Leaves this thread's sums in a table [slots, channels of the tile] for merge_partials().
  __device__ __forceinline__ void leave_partials(unsigned table, int slot, int tile_channels, int block) const {
    auto* mine =
        shared_pointer<typename Pass::Partial>(table) + slot * tile_channels + block * kBlock + pack_in_row() * kPack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) mine[i] = worker_.partial(i, static_cast<float>(rows_));
  }

 private:
  __device__ __forceinline__ void find_pixels(int position, Gather::Phase phase, int (&pixels)[kRowsPerLane]) const {
    const Gather& gather = kernel_.tiling.gather;
    const int pixel = gather.result_pixel(gather.place(position + lane_index()), phase);
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i)
      pixels[i] = __shfl_sync(~0U, pixel, row_in_band(i)) | (has_channels_ ? 0 : -1);
  }

  const FusedConv<Pass>& kernel_;
  bool has_channels_;
  Worker worker_;
  int rows_ = 0;
};

/// Thread `index` merges that channel of the tile.
template <class Pass>
__device__ __forceinline__ void merge_partials(const Pass& pass, unsigned table, int slots, int tile_channels,
                                               int first_channel, int part, int index) {
  if (index >= tile_channels || first_channel + index >= pass.chain.channels) return;
  const auto* column = shared_pointer<typename Pass::Partial>(table) + index;
  auto total = column[0];
  for (int slot = 1; slot < slots; ++slot) total.merge(column[slot * tile_channels]);
  pass.partials[int64_t{first_channel + index} * pass.parts + part] = total;
}

/// Stores the sums that one mma tile's thread holds of a weight gradient: two columns of a block in rows `row` and
/// `row + 8`.
__device__ __forceinline__ void store_split_sums(const FusedWeightGradient& kernel, int split, int row,
                                                 const WeightTiling::ColumnBlock& block, int column, float upper_left,
                                                 float upper_right, float lower_left, float lower_right) {
  const WeightTiling& tiling = kernel.tiling;
  const int channel = block.first_channel + column;
  if (channel >= tiling.gather.channels) return;
  float* target = kernel.split_sums + (int64_t{split} * tiling.out_channels + row) * tiling.columns() +
                  block.tap.index * tiling.gather.channels + channel;
  if (row < tiling.out_channels) *reinterpret_cast<float2*>(target) = {upper_left, upper_right};
  if (row + 8 < tiling.out_channels)
    *reinterpret_cast<float2*>(target + 8 * tiling.columns()) = {lower_left, lower_right};
}

/// What a block of a weight gradient's grid works on. Neighbours share their positions, and so the cache.
struct WeightTile {
  int first_out_channel;
  int column_tile;
  int split;

  __device__ explicit WeightTile(const WeightTiling& tiling)
      : first_out_channel(blockIdx.x * tiling.out_blocks * kBlock), column_tile(blockIdx.y), split(blockIdx.z) {}
};

}  // namespace halftone::detail
