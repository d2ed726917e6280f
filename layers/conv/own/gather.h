// The im2col index arithmetic of the implicit GEMMs. A position is one pixel row of the GEMM, numbered over a grid
// [images, rows, columns], and a tap is one (r, s) of the filter. At each tap a position reads one pixel of the
// gathered tensor (the input, or for a data gradient the output's gradient) or padding. It gives at most one result
// pixel.
//
// A strided data gradient has a phase for each residue of the stride: a phase uses only some taps, and fills every
// stride-th pixel of the result.
//
// With a halo (stride 1 only) the grid includes the padding, so that the pixel at a tap is the one that the position
// shift(tap) further on reads at offset 0. A tile's pixels are then loaded once for all taps. The added positions give
// no result.
//
// With groups, a block of result channels reads only the same block of the gathered tensor, through weights that are
// zero outside each group (spread_groups.h). Tensor cores multiply those zeros about as fast as memory supplies pixels.
#pragma once

#include <optional>

#include "core/kernels/divisor.h"
#include "core/kernels/windows.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// Channels are tiled in blocks of 64: 128 bytes of a half type, which is one row of the shared-memory swizzle.
constexpr int kBlock = 64;
constexpr int kLargestOwnStride = 8;

struct GatherAxis {
  struct Taps {
    int first = 0;
    int count = 0;
    int offset = 0;  ///< Of the first.
  };

  Divisor positions;
  int extent = 0;  ///< Of the gathered tensor, which is read at position * stride + lower + offset.
  int stride = 1;
  int lower = 0;
  int span = 0;  ///< The largest offset.
  int kernel = 1;
  int tap_step = 1;
  int offset_step = 1;
  int result = 0;  ///< The result's extent. It is written at position * phases + phase.
  Divisor phases;
  Taps taps[kLargestOwnStride];  ///< For each phase.

  HT_PORTABLE int source(int position, int offset) const { return position * stride + lower + offset; }
  /// How far the last position lies past the last pixel: the upper corner of TMA's im2col bounding box.
  int upper() const { return source(positions.value() - 1, 0) + 1 - extent; }
};

struct Gather {
  GatherAxis y;
  GatherAxis x;
  int images = 0;
  int positions = 0;
  /// The channels read at each tap. With few channels and no padding, the adjacent pixels under a filter row are merged
  /// into one tap, which then has more channels than a pixel.
  int channels = 0;
  int group_width = 0;  ///< A power of two up to kBlock, or 0 for one group.
  int row_pixels = 0;   ///< The gathered tensor's true width.
  bool halo = false;

  struct Place {
    int image;
    int y;
    int x;
  };
  struct Tap {
    int index;  ///< In the weights.
    int y;      ///< The offsets.
    int x;
  };
  struct Phase {
    int y;
    int x;
  };

  HT_PORTABLE bool is_grouped() const { return group_width != 0; }
  /// The channels that a tile of `out_blocks` blocks of results reads.
  struct ChannelRange {
    int first;
    int end;
  };
  HT_PORTABLE ChannelRange k_channels(int first_result, int out_blocks) const {
    return is_grouped() ? ChannelRange{first_result, lesser(first_result + out_blocks * kBlock, channels)}
                        : ChannelRange{0, channels};
  }
  HT_PORTABLE int blocks(int out_blocks) const { return is_grouped() ? out_blocks : ceil_div(channels, kBlock); }
  /// The channels fill at most half a block.
  HT_PORTABLE bool is_narrow() const { return channels <= kBlock / 2; }
  HT_PORTABLE int taps() const { return y.kernel * x.kernel; }
  HT_PORTABLE int phases() const { return y.phases.value() * x.phases.value(); }
  /// With a halo, how many positions further on a tap reads.
  HT_PORTABLE int shift(int offset_y, int offset_x) const { return offset_y * x.positions.value() + offset_x; }

  HT_PORTABLE Place place(int position) const {
    const auto [line, column] = x.positions.divide(position);
    const auto [image, row] = y.positions.divide(line);
    return {image, row, column};
  }
  HT_PORTABLE int tap_count(Phase phase) const { return y.taps[phase.y].count * x.taps[phase.x].count; }
  /// A phase's tap in its row `i` and column `j`.
  HT_PORTABLE Tap tap(Phase phase, int i, int j) const {
    const GatherAxis::Taps& down = y.taps[phase.y];
    const GatherAxis::Taps& across = x.taps[phase.x];
    return {(down.first + i * y.tap_step) * x.kernel + across.first + j * x.tap_step, down.offset + i * y.offset_step,
            across.offset + j * x.offset_step};
  }

  /// False for padding. It has no branch, so a prologue's other work can hide its latency.
  HT_PORTABLE bool reads_pixel(Place at, Tap tap) const {
    return (int{at.image < images} & int{is_below(y.source(at.y, tap.y), y.extent)} &
            int{is_below(x.source(at.x, tap.x), x.extent)}) != 0;
  }
  // Pixel indices in the gathered tensor and in the result, or -1 for padding and for a position without a result.
  HT_PORTABLE int source_pixel(Place at, Tap tap) const {
    return reads_pixel(at, tap) ? (at.image * y.extent + y.source(at.y, tap.y)) * row_pixels + x.source(at.x, tap.x)
                                : -1;
  }
  HT_PORTABLE int result_pixel(Place at, Phase phase) const {
    const int row = at.y * y.phases.value() + phase.y;
    const int column = at.x * x.phases.value() + phase.x;
    return at.image < images && row < y.result && column < x.result ? (at.image * y.result + row) * x.result + column
                                                                    : -1;
  }

  /// Whether every position from `top` to `bottom` reads padding at this offset along y.
  HT_PORTABLE bool reads_only_padding(Place top, Place bottom, int offset_y) const {
    return top.image == bottom.image && (y.source(bottom.y, offset_y) < 0 || y.source(top.y, offset_y) >= y.extent);
  }

  /// The same grid over the result of a pass that has one phase, as a gather without taps.
  Gather over_result(int result_channels) const;
};

/// One group, or groups that keep their width and that no block of channels cuts.
bool has_gatherable_groups(const ConvProblem& problem);

/// The gather of the input, or for a data gradient that of the output's gradient. There is none if the sizes are too
/// large, or if a halo is asked for and cannot serve. `may_merge` allows taps to be merged.
std::optional<Gather> make_gather(const ConvProblem& problem, ConvPass pass, bool halo, bool may_merge);

}  // namespace halftone::detail
