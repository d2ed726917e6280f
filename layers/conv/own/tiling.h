// How a convolution's GEMM is cut into tiles, and how the tiles and shared memory are divided among thread blocks.
#pragma once

#include <vector>

#include "layers/conv/own/gather.h"

namespace halftone::detail {

/// Shared memory holds rows of one block of channels. The 16-byte packs of row r are permuted by XOR with r % 8, as
/// Hopper's 128-byte swizzle has it, which keeps every access pattern here off bank conflicts.
constexpr int kRowBytes = 2 * kBlock;
constexpr int kBlockBytes = kBlock * kRowBytes;
constexpr int kHopperSharedBytes = 227 << 10;
constexpr int kBarrierBytes = 1 << 10;
constexpr int kMostStages = 12;
constexpr int kPortableWidth = 128;
/// The smooth activations are compiled into kernels of their own, which leaves the ReLUs' code as lean as it can be. To
/// keep the build short, only Hopper has them, and only in these widths.
constexpr int kSmoothConvWidth = 192;
constexpr int kSmoothWeightWidth = 256;
/// Only this width leaves a data gradient registers for a prologue, which JoinedOperands need.
constexpr int kJoinedWidth = 128;

/// The shared memory of the cluster kernel (cluster_conv.cuh) for square tiles of `side`, in bytes from its start:
/// [mbarriers, inbox, stages]. When the products are done, the slabs and then the epilogue's sums take the first two
/// stages.
struct ClusterLayout {
  int side;

  /// The larger tile's accumulators take longer to exchange than dividing K would save.
  HT_PORTABLE constexpr bool may_split() const { return side == kBlock; }
  /// The inbox gets the cluster's FP32 partial results for this block's share of the positions.
  HT_PORTABLE static constexpr int inbox() { return kBarrierBytes; }
  HT_PORTABLE constexpr int inbox_bytes() const { return may_split() ? side * side * 4 : 0; }
  HT_PORTABLE constexpr int stages() const { return inbox() + inbox_bytes(); }
  HT_PORTABLE constexpr int stage_bytes() const { return 2 * side * kRowBytes; }
  int bytes(int stage_count) const { return stages() + stage_count * stage_bytes(); }
};

/// One pipeline stage of pixels is `count` TMA boxes of `rows` rows each. For a narrow gather the rows may be half as
/// long. Two then share a line of 128 bytes, and the 64-byte swizzle permutes the packs of each by XOR with line % 4.
struct Boxes {
  int rows = 0;
  int count = 1;
  int row_bytes = kRowBytes;

  HT_PORTABLE bool is_narrow() const { return row_bytes < kRowBytes; }
  HT_PORTABLE int bytes() const { return rows * count * row_bytes; }
};

struct TileShape {
  bool on_hopper = false;      ///< Otherwise the portable kernels run it.
  int width = kPortableWidth;  ///< The N of each warpgroup's wgmma.
  int out_blocks = 2;          ///< Blocks of 64 result channels in a tile. If 1, the warpgroups split N instead.
};

/// A forward pass or a data gradient, on a grid (channel_tiles, parts). A persistent thread block keeps one tile of
/// channels, so that its per-channel sums stay in registers, and takes every parts-th tile of positions in all phases.
struct ConvTiling : TileShape {
  Gather gather;
  bool transposes_weights = false;
  int out_channels = 0;
  int channel_tiles = 0;
  int tile_positions = 0;
  int position_tiles = 0;
  int parts = 0;
  Divisor phases;
  Divisor by_parts;
  /// In each round, a block takes the tile so many places further on, which evens out tiles that skip more or less.
  int rotation = 0;
  // Only on Hopper.
  Boxes boxes;
  int pixel_stages = 0;
  int weight_stages = 0;
  bool keeps_weights = false;  ///< There is a stage for each step along K, so a block loads its weights only once.
  bool skips_padding = false;  ///< Skips the filter rows that see only padding, as under a large dilation.
  /// If not 0, the cluster kernel runs it instead: each square tile has a cluster of this many blocks, which divide K.
  int cluster_blocks = 0;

  bool is_clustered() const { return cluster_blocks > 0; }
  bool takes_smooth_steps() const { return on_hopper && width == kSmoothConvWidth; }
  bool takes_joined_operands() const { return on_hopper && !is_clustered() && width == kJoinedWidth && !gather.halo; }

  /// In both passes the weights are laid out as [filters, taps, weight_channels()].
  HT_PORTABLE int weight_channels() const {
    return gather.is_grouped() ? kBlock : transposes_weights ? out_channels : gather.channels;
  }

  struct Item {
    int first_position;
    Gather::Phase phase;
  };
  HT_PORTABLE int tile_of(int part, int round) const {
    return round * parts + by_parts.divide(part + round * rotation).remainder;
  }
  HT_PORTABLE int item_count(int part) const {
    const int rounds = by_parts.divide(position_tiles).quotient;
    return (rounds + (tile_of(part, rounds) < position_tiles ? 1 : 0)) * phases.value();
  }
  /// The phase's filter rows that matter to an item: [first, end).
  struct FilterRows {
    int first;
    int end;
  };
  HT_PORTABLE FilterRows filter_rows(const Item& item) const {
    const GatherAxis::Taps& taps = gather.y.taps[item.phase.y];
    FilterRows rows{0, taps.count};
    if (!skips_padding) return rows;
    const Gather::Place top = gather.place(item.first_position);
    const Gather::Place bottom = gather.place(item.first_position + tile_positions - 1);
    const auto is_idle = [&](int row) {
      return gather.reads_only_padding(top, bottom, taps.offset + row * gather.y.offset_step);
    };
    while (rows.first < rows.end && is_idle(rows.first)) ++rows.first;
    while (rows.first < rows.end && is_idle(rows.end - 1)) --rows.end;
    return rows;
  }

  /// A thread block's work item: one tile of positions in one phase. Kernels count `index` down, because the kernel
  /// before wrote the last pixels last, and those are still in L2.
  HT_PORTABLE Item item(int part, int index) const {
    const auto [round, phase] = phases.divide(index);
    return item_of(tile_of(part, round), phase);
  }
  HT_PORTABLE Item item_of(int tile, int phase) const {
    const auto [phase_y, phase_x] = gather.x.phases.divide(phase);
    return {tile * tile_positions, {phase_y, phase_x}};
  }

  /// The first filter, and the first channel in it, of the weights for a block of results and a step along K.
  struct WeightBox {
    int filter;
    int channel;
  };
  template <bool kTransposed>
  HT_PORTABLE WeightBox weight_box(int result_channel, int k_channel) const {
    const int along_filter = kTransposed ? result_channel : k_channel;
    return {kTransposed ? k_channel : result_channel, gather.is_grouped() ? 0 : along_filter};
  }

  /// A step along K: 64 channels at the tap in a phase's row i and column j.
  struct Step {
    int k_channel;
    int i;
    int j;
  };
  HT_PORTABLE Step after(const Step& step, Gather::Phase phase) const {
    if (step.j + 1 < gather.x.taps[phase.x].count) return {step.k_channel, step.i, step.j + 1};
    if (step.i + 1 < gather.y.taps[phase.y].count) return {step.k_channel, step.i + 1, 0};
    return {step.k_channel + kBlock, 0, 0};
  }

  /// The work of one block of a cluster, which may be no step at all.
  struct ClusterShare {
    Item item;
    Step first;
    int steps;
  };
  /// `index` counts all phases of all tiles of positions.
  HT_PORTABLE ClusterShare cluster_share(int first_channel, int index, int rank) const {
    const auto [tile, phase] = phases.divide(index);
    const Item item = item_of(tile, phase);
    const int taps = gather.tap_count(item.phase);
    if (taps == 0) return {item, {}, 0};
    const int across = gather.x.taps[item.phase.x].count;
    const int first = taps * gather.blocks(1) * rank / cluster_blocks;
    return {item,
            {gather.k_channels(first_channel, 1).first + first / taps * kBlock, first % taps / across, first % across},
            taps * gather.blocks(1) * (rank + 1) / cluster_blocks - first};
  }
};

/// A weight gradient is the GEMM [out_channels, columns] with K = positions. Its columns come in blocks of 64, one for
/// each tap and block of input channels. The grid is (out_tiles, column_tiles, split_k): a thread block takes one tile,
/// and every split_k-th of the `steps` along K.
struct WeightTiling : TileShape {
  Gather gather;
  int out_channels = 0;
  int out_tiles = 0;
  int tile_blocks = 0;  ///< Column blocks in a tile. With a halo: the 3x3 taps of one block of channels.
  int column_tiles = 0;
  int step_positions = kBlock;
  int steps = 0;
  int split_k = 0;
  Divisor blocks_per_tap;
  Divisor taps_per_row;
  // Only on Hopper.
  Boxes boxes;  ///< Of the input.
  int stages = 0;
  bool skips_padding = false;  ///< Skips the steps in which a tile's filter row sees only padding.
  /// The FP8 kernel has blocks of 64 or 128 input channels, which are as many bytes. Each consumer takes one of a
  /// tile's.
  int block_channels = kBlock;
  int element_bytes = 2;

  bool takes_smooth_steps() const { return on_hopper && (gather.halo || width == kSmoothWeightWidth); }
  /// Splits K no further than into that many thread blocks in all.
  void split_at_most(int blocks) { split_k = lesser(split_k, greater(blocks / out_tiles / column_tiles, 1)); }
  /// Whether the kernel can also sum the output's gradient for a bias, and into how many parts: one for each of the
  /// warps that share a block of channels, in each thread block. The FP8 kernel can sum only E4M3.
  bool sums_for_bias() const { return on_hopper && !gather.halo; }
  HT_PORTABLE int bias_parts() const { return split_k * column_tiles * (element_bytes == 1 ? 3 : 4); }

  struct ColumnBlock {
    Gather::Tap tap;
    int first_channel;  ///< At least gather.channels for a block past the last.
  };
  HT_PORTABLE ColumnBlock column_block(int first_out_channel, int tile, int block) const {
    auto [tap, channel_block] =
        gather.halo ? Divisor::Result{block, tile} : blocks_per_tap.divide(tile * tile_blocks + block);
    const auto [row, column] = taps_per_row.divide(tap);
    const int first_channel = gather.k_channels(first_out_channel, out_blocks).first + channel_block * block_channels;
    return {gather.tap({0, 0}, row, column), tap < gather.taps() ? first_channel : gather.channels};
  }
  HT_PORTABLE int column_blocks() const { return gather.taps() * blocks_per_tap.value(); }
  HT_PORTABLE int columns() const { return gather.taps() * gather.channels; }
  HT_PORTABLE int grad_bytes() const { return out_blocks * step_positions * kBlock * element_bytes; }
  /// Whether the step at `position` can be skipped by a tile all of whose taps have this offset along y.
  HT_PORTABLE bool is_idle(int position, int offset_y) const {
    return gather.reads_only_padding(gather.place(position), gather.place(position + step_positions - 1), offset_y);
  }
  /// Whether the FP8 kernel has the registers to add every step's products to FP32 sums.
  bool promotes_every_step() const { return !gather.halo && out_blocks * block_channels <= 2 * kBlock; }
};

struct OwnCard {
  int multiprocessors = 0;
  bool runs_hopper_kernels = false;
};

template <class Tiling>
struct NamedTiling {
  std::string name;
  Tiling tiling;
  double cycles = 0;  ///< A rough estimate of the time, which orders the candidates for autotuning.
};

// Every way to run a pass, the most promising first. The problem has gatherable groups and whole packs of channels.
std::vector<NamedTiling<ConvTiling>> conv_tilings(const ConvProblem& problem, ConvPass pass, bool has_prologue,
                                                  const OwnCard& card);
std::vector<NamedTiling<WeightTiling>> weight_tilings(const ConvProblem& problem, bool has_prologue,
                                                      const OwnCard& card);
// The same on Hopper for FP8 operands, which have one group and multiples of 16 channels.
std::vector<NamedTiling<ConvTiling>> fp8_conv_tilings(const ConvProblem& problem, ConvPass pass, const OwnCard& card);
std::vector<NamedTiling<WeightTiling>> fp8_weight_tilings(const ConvProblem& problem, const OwnCard& card);

}  // namespace halftone::detail
