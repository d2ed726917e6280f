// One thread block of a depthwise weight gradient. It loads tiles of the input and of the output's gradient, and adds
// their products to FP32 sums in shared memory. Each sum belongs to one lane, so the order of additions is fixed.
#pragma once

#include "layers/conv/depthwise/products.h"

namespace halftone::detail {

template <class Machine, class T, int kRows>
class DepthwiseWeightBlock {
 public:
  HT_PORTABLE DepthwiseWeightBlock(const DepthwiseWeightGradient& kernel, const typename Machine::Map* maps)
      : kernel_(kernel), tiling_(kernel.tiling), block_{kernel.tiling, maps} {}

  HT_PORTABLE void run() const {
    const int taps = tiling_.y.kernel * tiling_.x.kernel;
    block_.start();
    if (block_.uses_tma()) load(0);
    block_.keep_coefficients(0, kernel_.activations.norm, kernel_.activations.bias);
    HT_ROLLED
    for (int index = block_.thread; index < (taps + 1) * tiling_.tile_channels(); index += tiling_.threads)
      sums()[index] = 0;
    Machine::sync_block();
    if (!block_.uses_tma()) load(0);
    for (int turn = 0; turn < block_.turns; ++turn) {
      block_.template await_stage<0>(turn);
      block_.apply_prologue(turn, kernel_.activations);
      if (kernel_.has_prologue()) Machine::sync_block();
      block_.look_ahead(turn);
      if (tiling_.stages > 1) load(turn + 1);
      multiply(turn);
      Machine::sync_block();
      if (tiling_.stages == 1) load(turn + 1);
    }
    float* partials =
        kernel_.split_k_partials + (int64_t{block_.part} * tiling_.channels + block_.first_channel) * taps;
    for (int index = block_.thread; index < block_.real_packs * kPack * taps; index += tiling_.threads)
      partials[index] = sums()[index % taps * tiling_.tile_channels() + index / taps];
    if (kernel_.bias_partials != nullptr && block_.thread < block_.real_packs * kPack) {
      const int64_t channel = block_.first_channel + block_.thread;
      kernel_.bias_partials[channel * tiling_.parts + block_.part] = {bias_sums()[block_.thread], 0};
    }
  }

 private:
  HT_PORTABLE float* sums() const { return reinterpret_cast<float*>(block_.shared + tiling_.shared.weights); }
  HT_PORTABLE float* bias_sums() const {
    return sums() + tiling_.y.kernel * tiling_.x.kernel * tiling_.tile_channels();
  }

  HT_PORTABLE void load(int turn) const {
    if (turn == block_.turns) return;
    const TilePlace& place = block_.place(turn);
    const int group = block_.stage_index(turn);
    const int stage = block_.stage(turn);
    block_.begin_group(group, tiling_.source.bytes + tiling_.result.bytes);
    block_.load(group, stage, place.source, tiling_.source, kSourceMap, kernel_.activations.source);
    block_.load(group, stage + tiling_.shared.results, place.result, tiling_.result, kResultMap, kernel_.output_grad);
    block_.end_group();
  }

  /// A warp's job is one pack at two filter columns, or at the bias, over all strips.
  HT_PORTABLE void multiply(int turn) const {
    const int width = tiling_.x.kernel;
    const int jobs = (ceil_div(width, 2) + (kernel_.bias_partials != nullptr ? 1 : 0)) * tiling_.packs;
    for (int job = Machine::warp(); job < jobs; job += block_.warps()) {
      const int pack = job & (tiling_.packs - 1);
      const int column = 2 * (job >> tiling_.pack_bits);
      if (pack >= block_.real_packs) continue;
      if (column >= width) {
        add_to_bias(turn, pack);
        continue;
      }
      HT_ROLLED
      for (int row = 0; row < tiling_.y.kernel; row += kBandTaps) {
        visit_band<kRows>(lesser(tiling_.y.kernel - row, kBandTaps), tiling_.y.stride, [&](auto shape) {
          using Band = decltype(shape);
          column + 1 < width ? multiply_band<Band, 1>(turn, pack, row, column)
                             : multiply_band<Band, 2>(turn, pack, row, column);
        });
      }
    }
  }

  HT_PORTABLE TileColumn gradient_at(int turn, int first_strip, int pack) const {
    const int lane = block_.lane();
    const int strip = block_.strip(first_strip + lane / kStripColumns % 2).result_byte;
    const int in_strip = lane % kStripColumns * tiling_.result.pixel_bytes + pack * kPackBytes;
    return {block_.shared, block_.stage(turn) + tiling_.shared.results + strip + in_strip, tiling_.result};
  }

  /// A bias is the weight of an input of ones.
  HT_PORTABLE void add_to_bias(int turn, int pack) const {
    const unsigned two_ones = Machine::template pair_of<T>(1, 1);
    const unsigned ones[4] = {two_ones, two_ones, two_ones, two_ones};
    float accum[2][4] = {};
    HT_ROLLED
    for (int first_strip = 0; first_strip < tiling_.strips(); first_strip += 2) {
      const TileColumn grad = gradient_at(turn, first_strip, pack);
      HT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        unsigned grads[2];
        Machine::template load_matrices<true>(grads, grad[row]);
        Machine::template mma_sync<T>(accum[row % 2], ones, grads);
      }
    }
    if (block_.lane() >= kPack / 2) return;
    HT_UNROLL
    for (int i = 0; i < 2; ++i) bias_sums()[pack * kPack + 2 * block_.lane() + i] += accum[0][i] + accum[1][i];
  }

  /// A last filter column has no neighbour, so its taps are paired vertically: kTapStep is then 2.
  template <class Band, int kTapStep>
  HT_PORTABLE void multiply_band(int turn, int pack, int first_row, int column) const {
    const int lane = block_.lane();
    const TileLayout& layout = tiling_.source;
    // ldmatrix reads the first strip at both taps, and then the second.
    const int second_tap = lane / kStripColumns % 2;
    const int at_tap = block_.stage(turn) + first_row * layout.row_bytes + column * layout.pixel_bytes +
                       second_tap * (kTapStep == 1 ? layout.pixel_bytes : layout.row_bytes) + pack * kPackBytes;
    float accum[Band::kTaps][4] = {};
    HT_ROLLED
    for (int first_strip = 0; first_strip < tiling_.strips(); first_strip += 2) {
      const Strip strip = block_.strip(first_strip + lane / 16);
      // Past the tensor's edge the gradient is zero, and any pixel will do.
      const TileColumn source(block_.shared, at_tap + tiling_.source_byte(strip, lane % kStripColumns), layout);
      add_weight_gradient<Machine, T, Band, kTapStep>(accum, source, gradient_at(turn, first_strip, pack));
    }

    if (!is_on_diagonal(lane)) return;
    const bool is_odd = lane / 4 % 2 != 0;
    const int right = tiling_.tile_channels();
    const int down = tiling_.x.kernel * right;
    float* first = sums() + first_row * down + column * right + pack * kPack + lane / 4;
    // All are read before any is written, or each addition would wait for the one before.
    float totals[Band::kTaps][2];
    const auto for_each_sum = [&](const auto& visit) {
      HT_UNROLL
      for (int tap = 0; tap < Band::kTaps; tap += kTapStep) {
        visit(tap, 0, first[tap * down]);
        if (kTapStep == 1 || tap + 1 < Band::kTaps) visit(tap, 1, first[tap * down + (kTapStep == 1 ? right : down)]);
      }
    };
    for_each_sum([&](int tap, int half, float sum) {
      totals[tap][half] = sum + (is_odd ? accum[tap][2 * half + 1] : accum[tap][2 * half]);
    });
    for_each_sum([&](int tap, int half, float& sum) { sum = totals[tap][half]; });
  }

  const DepthwiseWeightGradient& kernel_;
  const DepthwiseTiling& tiling_;
  TileBlock<Machine, T> block_;
};

}  // namespace halftone::detail
