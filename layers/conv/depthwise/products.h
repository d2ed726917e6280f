// A depthwise convolution's arithmetic, as mma.sync products of 8x8 blocks: 8 pixels by the 8 channels of a pack, which
// is what ldmatrix reads from a channels-last tile.
//
// Forward, a tap is a diagonal matrix of its weights, and one m16n8k16 product applies two taps to 16 pixels. A weight
// gradient multiplies the transposed input by the output's gradient, and keeps the diagonal. Seven eighths of either is
// wasted, yet it takes a sixteenth of the instructions that FP32 multiply-adds would, and sums in FP32 too.
//
// A warp works on one pack of two strips. It loads each source row once for each pair of filter columns, and uses it
// for all filter rows.
#pragma once

#include "layers/conv/depthwise/tile_block.h"

namespace halftone::detail {

template <int kRowsOfStrip, int kRowsOfBand, int kRowStride>
struct BandShape {
  static constexpr int kRows = kRowsOfStrip;
  static constexpr int kTaps = kRowsOfBand;
  static constexpr int kStride = kRowStride;
  static constexpr int kSourceRows = (kRows - 1) * kStride + kTaps;

  /// The result row that reads this source row at this tap, or -1.
  HT_PORTABLE static constexpr int result_row(int source_row, int tap) {
    const int distance = source_row - tap;
    return distance >= 0 && distance % kStride == 0 && distance / kStride < kRows ? distance / kStride : -1;
  }
};

/// Calls visit(BandShape) for a band of 1 to kTaps filter rows.
template <int kRows, int kTaps = kBandTaps, class Visit>
HT_PORTABLE void visit_band(int taps, int stride, const Visit& visit) {
  if constexpr (kRows == kTallStripRows) {
    taps == kBandTaps ? visit(BandShape<kRows, kBandTaps, 1>{}) : visit(BandShape<kRows, 5, 1>{});
  } else if (taps == kTaps) {
    stride == 1 ? visit(BandShape<kRows, kTaps, 1>{}) : visit(BandShape<kRows, kTaps, 2>{});
  } else if constexpr (kTaps > 1) {
    visit_band<kRows, kTaps - 1>(taps, stride, visit);
  }
}

/// A lane's addresses for ldmatrix, down one column of a tile.
class TileColumn {
 public:
  /// `offset` is that of the first row, before the permutation.
  HT_PORTABLE TileColumn(const char* shared, int offset, const TileLayout& layout)
      : first_rows_{shared + layout.swizzled(offset), shared + layout.swizzled(offset + layout.row_bytes)},
        two_rows_(2 * layout.row_bytes) {}

  HT_PORTABLE const char* operator[](int row) const { return first_rows_[row % 2] + row / 2 * two_rows_; }

 private:
  const char* first_rows_[2];
  int two_rows_;
};

/// In an accumulator or a B operand, a lane has the two channels 2 * (lane % 4) and the next, in line lane / 4. One
/// lane in four has an element of the diagonal.
HT_PORTABLE bool is_on_diagonal(int lane) { return lane >> 3 == (lane & 3); }

/// Turns one channel's taps, as they are kept in shared memory, into this lane's words of their diagonal matrices.
template <class Machine, class T>
class Diagonals {
 public:
  /// `weights` has a band's rows of one filter column, for channel lane / 4.
  HT_PORTABLE Diagonals(const char* weights, int lane)
      : taps_(Machine::template load<Pack<T>>(weights)),
        from_low_(!is_on_diagonal(lane) ? 0x4444
                  : (lane & 4) != 0     ? 0x1044
                                        : 0x4410),
        from_high_(!is_on_diagonal(lane) ? 0x4444
                   : (lane & 4) != 0     ? 0x3244
                                         : 0x4432) {}

  HT_PORTABLE unsigned operator[](int tap) const {
    return Machine::permute_bytes(taps_.word[tap / 2], tap % 2 == 0 ? from_low_ : from_high_);
  }

 private:
  Pack<T> taps_;
  // These move a word's low or high half to this lane's place on the diagonal, and zero the rest.
  unsigned from_low_;
  unsigned from_high_;
};

/// Adds two adjacent filter columns of a band to `accum`. In `source`, lanes 16 to 31 point at the right one.
template <class Machine, class T, class Band>
HT_PORTABLE void add_two_filter_columns(float (&accum)[Band::kRows][4], const TileColumn& source,
                                        const Diagonals<Machine, T>& left, const Diagonals<Machine, T>& right) {
  HT_UNROLL
  for (int row = 0; row < Band::kSourceRows; ++row) {
    unsigned pixels[4];
    Machine::template load_matrices<false>(pixels, source[row]);
    HT_UNROLL
    for (int tap = 0; tap < Band::kTaps; ++tap) {
      const int result = Band::result_row(row, tap);
      const unsigned weights[2] = {left[tap], right[tap]};
      if (result >= 0) Machine::template mma_sync<T>(accum[result], pixels, weights);
    }
  }
}

/// Adds a last filter column, whose taps are paired vertically: in `source`, lanes 16 to 31 point one row down, unless
/// the band has only one. An odd last tap goes with the row above it, so that nothing is read outside the tile.
template <class Machine, class T, class Band>
HT_PORTABLE void add_last_filter_column(float (&accum)[Band::kRows][4], const TileColumn& source,
                                        const Diagonals<Machine, T>& column) {
  HT_UNROLL
  for (int row = 0; row < Band::kSourceRows - (Band::kTaps > 1 ? 1 : 0); ++row) {
    unsigned pixels[4];
    Machine::template load_matrices<false>(pixels, source[row]);
    HT_UNROLL
    for (int tap = 0; tap < Band::kTaps; tap += 2) {
      const bool is_alone = tap + 1 == Band::kTaps;
      const int result = Band::result_row(row, is_alone ? greater(tap - 1, 0) : tap);
      const unsigned weights[2] = {is_alone ? 0 : column[tap], column[is_alone ? tap : tap + 1]};
      if (result >= 0) Machine::template mma_sync<T>(accum[result], pixels, weights);
    }
  }
}

/// Adds two strips' share of a band's weight gradient. The upper half of each product is a tap of one filter column,
/// and the lower half is the tap to its right, or with kTapStep = 2 the tap below it: `source` says which.
template <class Machine, class T, class Band, int kTapStep>
HT_PORTABLE void add_weight_gradient(float (&accum)[Band::kTaps][4], const TileColumn& source, const TileColumn& grad) {
  unsigned grads[Band::kRows][2];
  HT_UNROLL
  for (int row = 0; row < Band::kSourceRows; ++row) {
    if (const int first_use = Band::result_row(row, 0); first_use >= 0)
      Machine::template load_matrices<true>(grads[first_use], grad[first_use]);
    if (kTapStep == 2 && Band::kStride == 2 && row % 2 != 0) continue;
    unsigned pixels[4];
    Machine::template load_matrices<true>(pixels, source[row]);
    HT_UNROLL
    for (int tap = 0; tap < Band::kTaps; tap += kTapStep) {
      const int result = Band::result_row(row, tap);
      if (result >= 0) Machine::template mma_sync<T>(accum[tap], pixels, grads[result]);
    }
  }
}

}  // namespace halftone::detail
