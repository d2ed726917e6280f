// How a depthwise convolution is cut into tiles, and where a tile lies in global and in shared memory.
//
// A tile is a box of results, [images, rows, columns] by a few packs of channels, and the box of source pixels that
// they read. The source is the input, or for a data gradient the output's gradient. Within a tile every pass is a plain
// undilated convolution, because a tile holds only one phase of each axis: under a dilation of d it has every d-th
// pixel of both tensors, and in a strided data gradient every second result, with the taps that reach those.
//
// The grid is [parts, channel_tiles]. A persistent thread block keeps its channels and takes every parts-th tile.
#pragma once

#include <vector>

#include "core/device/card.h"
#include "layers/conv/own/tiling.h"

namespace halftone::detail {

constexpr int kPackBytes = 16;
/// The unit of work is a strip: 8 adjacent columns of results, by DepthwiseTiling::strip_rows. A warp takes two.
constexpr int kStripColumns = 8;
constexpr int kShortStripRows = 7;
constexpr int kTallStripRows = 14;
/// A taller filter is applied in several bands of rows.
constexpr int kBandTaps = 7;
constexpr int kMostDepthwiseThreads = 256;
/// A block works out where its tiles lie in batches, and keeps two batches in shared memory.
constexpr int kTileBatch = 8;

/// A tile's cells along one axis, which are evenly spaced pixels of a tensor.
struct CellRun {
  int origin;  ///< The pixel in cell 0. It may lie in the padding.
  int begin;   ///< The `count` cells from here on are real pixels that the tile needs.
  int count;
};

struct DepthwiseAxis {
  /// A tile's result j is the sum over k of its source cell j * stride + k, times filter tap first + k * tap_step.
  struct Taps {
    int first = 0;
    int count = 0;
    int offset = 0;  ///< Of the source's cell 0, in pixels.
  };

  int source = 0;  ///< The tensors' extents.
  int result = 0;
  int kernel = 0;
  int stride = 1;
  int tap_step = 1;
  Divisor dilation;
  Divisor phases;
  bool is_transposed = false;  ///< A strided data gradient, whose two phases have different taps.
  Taps taps[2];
  int tile = 0;   ///< Results in a tile.
  Divisor tiles;  ///< In all phases.

  struct Span {
    CellRun source;
    CellRun result;
    int taps;  ///< An index into `taps`.
  };
  HT_PORTABLE Span span(int index) const {
    const auto [block, phase] = phases.divide(index);
    const int first = block * tile * phases.value() + phase;
    const int count = lesser(tile, steps_in(result - first, phases));
    const int which = is_transposed ? phase : 0;
    const int origin = (is_transposed ? block * tile : first * stride) + taps[which].offset;
    const int begin = steps_in(-origin, dilation);
    const int end = lesser((count - 1) * stride + taps[which].count, steps_in(source - origin, dilation));
    return {{origin, begin, greater(end - begin, 0)}, {first, 0, count}, which};
  }
  HT_PORTABLE int most_taps() const { return greater(taps[0].count, taps[1].count); }

 private:
  HT_PORTABLE static int steps_in(int distance, const Divisor& step) {
    return step.divide(greater(distance, 0) + step.value() - 1).quotient;
  }
};

/// A box of a tensor as TMA lays it out in shared memory: [images, rows, columns, packs], with zeros for what lies
/// outside the tensor. The packs in each 128 bytes are permuted by XOR with the address's next bits, so that one pack
/// of eight adjacent columns, which ldmatrix reads at once, lies in eight different groups of banks.
struct TileLayout {
  int height = 0;  ///< Of the tensor.
  int width = 0;
  int step_y = 1;  ///< Pixels from one cell to the next.
  int step_x = 1;
  int images = 0;
  Divisor rows;
  Divisor columns;  ///< A multiple of 4, so that the permutation repeats after two rows.
  int pixel_bytes = 0;
  int row_bytes = 0;
  int image_bytes = 0;
  int bytes = 0;

  /// Where the byte lies that would be at `offset` without the permutation.
  HT_PORTABLE int swizzled(int offset) const { return offset ^ (offset >> 3 & (pixel_bytes - kPackBytes)); }
};

/// Where a tile's box lies, and its real pixels that are needed, numbered in row-major order.
struct alignas(16) TileRegion {
  /// A product with an inverse, shifted down so far, is the exact quotient within these limits.
  static constexpr int kInverseShift = 19;
  static constexpr int kMostPixels = 2048;
  static constexpr int kMostSide = 256;

  int count;
  unsigned inverse_width;
  unsigned inverse_height;
  // The skips are added at each new row and each new image.
  int first_byte;
  int byte_row_skip;
  int byte_image_skip;
  int first_pixel;
  int pixel_row_skip;
  int pixel_image_skip;
  int origin_image;
  int origin_y;
  int origin_x;

  struct Place {
    int pixel;  ///< In the tensor.
    int byte;   ///< Of the pack, in the tile.
  };
  HT_PORTABLE Place place(int index, int pack, const TileLayout& layout) const {
    const auto line = static_cast<int>(index * inverse_width >> kInverseShift);
    const auto image = static_cast<int>(line * inverse_height >> kInverseShift);
    return {first_pixel + index * layout.step_x + line * pixel_row_skip + image * pixel_image_skip,
            layout.swizzled(first_byte + pack * kPackBytes + index * layout.pixel_bytes + line * byte_row_skip +
                            image * byte_image_skip)};
  }
};

struct alignas(16) TilePlace {
  TileRegion source;
  TileRegion result;  ///< For a weight gradient, where it reads the output's gradient.
  int taps_y;
  int taps_x;
};

struct alignas(16) Strip {
  int source_byte;  ///< Of its first row.
  int result_byte;  ///< Of its first row and column.
  int first_column;
  int unused;
};

struct DepthwiseTiling {
  DepthwiseAxis y;
  DepthwiseAxis x;
  int batch = 0;
  int channels = 0;
  int images = 0;  ///< In a tile.
  int packs = 0;   ///< In a tile: 2^pack_bits.
  int pack_bits = 0;
  int strip_rows = kShortStripRows;
  int strips_down = 0;
  int strips_across = 0;
  bool uses_tma = false;  ///< Otherwise the threads copy the boxes themselves.
  int threads = 0;
  int stages = 1;  ///< Buffers for the tiles that are loaded.
  int tiles = 0;
  int channel_tiles = 0;
  int parts = 0;
  TileLayout source;
  TileLayout result;

  /// Offsets in shared memory. The first stage starts at 0.
  struct Shared {
    int stage_bytes = 0;
    int results = 0;       ///< For a weight gradient, within each stage.
    int side_inputs[2]{};  ///< The epilogue's other inputs.
    int weights = 0;       ///< For a weight gradient, its FP32 sums [taps + 1, channels]. The last are the bias's.
    int coefficients = 0;
    int strips = 0;
    int places = 0;
    int barriers = 0;
    int bytes = 0;
  } shared;

  HT_PORTABLE int strips() const { return images * strips_down * strips_across; }
  HT_PORTABLE int bands() const { return ceil_div(y.most_taps(), kBandTaps); }
  HT_PORTABLE int tile_channels() const { return packs * kPack; }
  HT_PORTABLE int tile_count(int part) const { return ceil_div(tiles - part, parts); }

  HT_PORTABLE Strip strip(int index) const {
    const int first_column = index % strips_across * kStripColumns;
    const int first_row = index / strips_across % strips_down * strip_rows;
    const int image = index / strips_across / strips_down;
    return {image * source.image_bytes + first_row * y.stride * source.row_bytes,
            image * result.image_bytes + first_row * result.row_bytes + first_column * result.pixel_bytes, first_column,
            0};
  }

  /// Where a column of a strip reads its first tap. Columns past the tensor's edge repeat the last.
  HT_PORTABLE int source_byte(const Strip& of, int column) const {
    return of.source_byte + lesser(of.first_column + column, x.tile - 1) * x.stride * source.pixel_bytes;
  }

  /// A block's tile number `turn`. The tiles go from last to first, because the kernel before wrote the last pixels
  /// last, and those are still in L2.
  HT_PORTABLE TilePlace place(int part, int turn) const {
    const auto [line, column] = x.tiles.divide(tiles - 1 - part - turn * parts);
    const auto [group, row] = y.tiles.divide(line);
    const DepthwiseAxis::Span down = y.span(row);
    const DepthwiseAxis::Span across = x.span(column);
    return {region(group * images, down.source, across.source, source),
            region(group * images, down.result, across.result, result), down.taps, across.taps};
  }

 private:
  HT_PORTABLE TileRegion region(int image, const CellRun& down, const CellRun& across, const TileLayout& layout) const {
    if (down.count == 0 || across.count == 0) return {0, 0, 0, 0, 0, 0, 0, 0, 0, image, down.origin, across.origin};
    const auto inverse = [](int size) { return ceil_div<unsigned>(1U << TileRegion::kInverseShift, size); };
    const int first_line = image * layout.height + down.origin + down.begin * layout.step_y;
    return {lesser(images, batch - image) * down.count * across.count,
            inverse(across.count),
            inverse(down.count),
            down.begin * layout.row_bytes + across.begin * layout.pixel_bytes,
            layout.row_bytes - across.count * layout.pixel_bytes,
            layout.image_bytes - down.count * layout.row_bytes,
            first_line * layout.width + across.origin + across.begin * layout.step_x,
            layout.step_y * layout.width - across.count * layout.step_x,
            (layout.height - down.count * layout.step_y) * layout.width,
            image,
            down.origin,
            across.origin};
  }
};

/// The mbarriers that TMA completes: one for each stage, and one for the epilogue's side inputs.
constexpr int kSideBarrier = 2;
/// The FP32 rows that a block keeps for each chain: those of the norm (NormRow), and the bias.
constexpr int kCoefficientRows = 6;
/// The prologue, the epilogue, and the norm of the epilogue's addend.
constexpr int kCoefficientTables = 3;

struct DepthwiseRequest {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  bool has_prologue = false;
  int side_inputs = 0;  ///< How many tensors the epilogue reads besides the convolution's result.
};

struct DepthwiseShape {
  int images = 1;
  int strips_down = 1;
  int strips_across = 2;
  int packs = 4;
  int threads = 128;
  int stages = 1;
  int strip_rows = kShortStripRows;
};

/// One filter for each channel, and along each axis a stride of 2 or a dilation of up to 8, or neither. Any other
/// depthwise convolution runs as a grouped one.
bool suits_depthwise_kernels(const ConvProblem& problem);

/// There is none if the tile does not fit the card, or the tensors are too large.
std::optional<DepthwiseTiling> depthwise_tiling(const DepthwiseRequest& request, const DepthwiseShape& shape,
                                                const Card& card);

/// The few most promising tilings, the best first. The problem suits these kernels and has whole packs of channels.
std::vector<NamedTiling<DepthwiseTiling>> depthwise_tilings(const DepthwiseRequest& request, const Card& card);

}  // namespace halftone::detail
