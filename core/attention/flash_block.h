// One block of a flash kernel (flash.h), on a Machine and with the Copies and Products of flash_tiles.h.
//
//   Pass            Owns     Walks over   Scores          Sums
//   Forward         Q        K, V         Q K'            O += P V
//   QueryGradient   Q, dO    K, V         Q K', dO V'     dQ += dS K
//   KeyGradient     K, V     Q, dO        K Q', V dO'     dV += P' dO, dK += dS' Q
//
// So KeyGradient works on transposed scores, and every pass feeds its second product straight from the first one's
// accumulators. A warpgroup waits for each product. The others on its multiprocessor fill that time.
#pragma once

#include <cstddef>

#include "core/attention/flash_tiles.h"

namespace halftone::detail {

template <class Machine, class Copies, class Products, class T, class Variant>
class FlashBlock {
 public:
  HT_PORTABLE explicit FlashBlock(const Flash& flash) : flash_(flash), scoring_(flash.scoring), tiling_(flash.tiling) {
    // KeyGradient starts with the batch entries that QueryGradient has left in L2. Under causality, the blocks with the
    // most tiles start first.
    const auto [entry, position] = tiling_.row_blocks.divide(Machine::block());
    const int first_own_tile = (kOwnsKeys ? position : tiling_.row_blocks.value() - 1 - position) * tiling_.groups;
    own_tile_ = first_own_tile + group_;
    batch_ = entry;
    end_tile_ = tiling_.tiles_per_split;
    if constexpr (kOwnsKeys) {
      const auto [from_end, split] = tiling_.splits.divide(entry);
      batch_ = flash.batches - 1 - from_end;
      split_ = split;
      first_tile_ = split * tiling_.tiles_per_split;
      end_tile_ = lesser(ceil_div(walked_rows(), kScoreTile), first_tile_ + tiling_.tiles_per_split);
      if (scoring_.is_causal) first_tile_ = greater(first_tile_, first_own_tile);
    } else if (scoring_.is_causal) {
      end_tile_ = lesser(end_tile_, first_own_tile + tiling_.groups);
    }
  }

  HT_PORTABLE void run(const Copies& copies) {
    static_assert(FlashTiling::kStages == 2);
    const auto start_stage = [&](int tile, int stage) {
      if (tile < end_tile_) copies.start_stage(batch_, tile, stage_offset(stage), stage);
    };
    copies.start_own(batch_, own_tile_, own_offset());
    start_stage(first_tile_, 0);
    if constexpr (kPass == FlashPass::QueryGradient) gather_statistics();
    copies.await_own();

    HT_ROLLED
    for (int tile = first_tile_; tile < end_tile_; ++tile) {
      const int stage = (tile - first_tile_) & 1;
      copies.await_started();
      // Every warp has finished with the other stage.
      Machine::sync_block();
      start_stage(tile + 1, stage ^ 1);
      copies.await_stage(stage, (tile - first_tile_) >> 1 & 1);
      const bool is_hidden = scoring_.is_causal && (kOwnsKeys ? tile < own_tile_ : tile > own_tile_);
      if (!has_rows() || is_hidden) continue;
      // A class token makes many lengths just over a multiple of the tile, so a short last tile has its own code.
      if constexpr (kPlain) {
        walked_rows() - tile* kScoreTile <= 16 ? step<2>(tile, stage) : step<8>(tile, stage);
      } else {
        step<8>(tile, stage);
      }
    }
    // The own tiles are about to be overwritten.
    copies.await_started();
    Machine::sync_block();
    if (has_rows()) store_results();
  }

 private:
  static constexpr FlashPass kPass = Variant::kPass;
  static constexpr int kHead = Variant::kHead;
  /// The scale is then folded into the exponential's one multiply-add, and the scores stay unscaled.
  static constexpr bool kPlain = Variant::kPlain;

  using Tile = FlashTile<kHead>;
  using Sums = float[Tile::kPacks][4];
  struct Pair {
    float of[2];
  };
  struct Quad {
    float of[4];
  };
  struct WordPair {
    std::uint32_t of[2];
  };

  static constexpr bool kOwnsKeys = kPass == FlashPass::KeyGradient;
  static constexpr int kOwnBytes = (kPass == FlashPass::Forward ? 1 : 2) * Tile::kBytes;
  static constexpr float kLog2E = 1.44269504F;

  HT_PORTABLE int own_rows() const { return kOwnsKeys ? scoring_.keys : scoring_.queries; }
  HT_PORTABLE int walked_rows() const { return kOwnsKeys ? scoring_.queries : scoring_.keys; }
  HT_PORTABLE bool has_rows() const { return own_tile_ * kScoreTile < own_rows(); }
  HT_PORTABLE static int group_thread() { return Machine::thread() & (kScoreTileThreads - 1); }
  /// Of the thread's upper (0) or lower (1) accumulators.
  HT_PORTABLE static int row_in_tile(int half) {
    return (group_thread() >> 5) * 16 + (group_thread() >> 2 & 7) + half * 8;
  }
  HT_PORTABLE int own_row(int half) const { return own_tile_ * kScoreTile + row_in_tile(half); }
  /// Of the thread's first accumulator.
  HT_PORTABLE static int first_column() { return (Machine::thread() & 3) * 2; }

  HT_PORTABLE int own_offset() const { return group_ * kOwnBytes; }
  HT_PORTABLE int stage_offset(int stage) const { return tiling_.groups * kOwnBytes + stage * 2 * Tile::kBytes; }
  HT_PORTABLE int statistics_offset(int stage) const {
    return tiling_.statistics_offset + stage * int{sizeof(QueryStatistics)};
  }

  HT_PORTABLE bool has_dropout() const { return !kPlain && scoring_.has_dropout; }
  HT_PORTABLE float to_log2() const { return kPlain ? scoring_.scale * kLog2E : kLog2E; }

  /// Combines the values of the four threads that share a row.
  template <class Combine>
  HT_PORTABLE static float across_row(float value, Combine combine) {
    value = combine(value, Machine::shuffle_xor(value, 1));
    return combine(value, Machine::shuffle_xor(value, 2));
  }

  HT_PORTABLE void gather_statistics() {
    if (!has_rows()) return;
    HT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int row = lesser(own_row(half), scoring_.queries - 1);
      const T* output = flash_.output.template row<T>(batch_, row);
      const T* grad = flash_.output_grad.template row<T>(batch_, row);
      float dot = 0;
      HT_UNROLL
      for (int start = 0; start < kHead; start += 4 * kPack) {
        const int column = start + first_column() / 2 * kPack;
        if (column >= flash_.output.width) continue;
        float first[kPack];
        float second[kPack];
        unpack(Machine::template load<Pack<T>>(output + column), first);
        unpack(Machine::template load<Pack<T>>(grad + column), second);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) dot += first[i] * second[i];
      }
      const auto saved = Machine::template load<Pair>(flash_.sums + (int64_t{batch_} * scoring_.queries + row) * 2);
      // Rows past the last query get probabilities of 0.
      const bool exists = own_row(half) < scoring_.queries;
      dot = across_row(dot, Plus());
      top_[half] = saved.of[0];
      sum_[half] = exists ? saved.of[1] : INFINITY;
      delta_[half] = exists ? dot : 0;
    }
    if (first_column() != 0) return;
    QueryStatistics* target = flash_.new_statistics + flash_.statistics_index(batch_, own_tile_);
    HT_UNROLL
    for (int half = 0; half < 2; ++half) {
      Machine::store(target->top + row_in_tile(half), top_[half]);
      Machine::store(target->log_sum + row_in_tile(half), sum_[half]);
      Machine::store(target->delta + row_in_tile(half), delta_[half]);
    }
  }

  /// Scales and masks. Bit 4 * group + i of the result says that a mask has filled scores[group][i].
  template <int kGroups>
  HT_PORTABLE std::uint32_t apply_masks(float (&scores)[kGroups][4], int tile) const {
    std::uint32_t filled = 0;
    HT_UNROLL
    for (int i = 0; i < kGroups * 4; ++i) scores[i / 4][i % 4] *= scoring_.scale;
    HT_ROLLED
    for (int index = 0; index < scoring_.mask_count; ++index) {
      const TiledMask& mask = scoring_.masks[index];
      const float* first = mask.tile(batch_, own_tile_, tile) + group_thread() * 4;
      const auto values_of = [&](int group) {
        return Machine::template load<Quad>(first + group * kScoreTileThreads * 4);
      };
      if (mask.fills) {
        const float fill = mask.fill;
        HT_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const Quad values = values_of(group);
          HT_UNROLL
          for (int i = 0; i < 4; ++i) {
            scores[group][i] = values.of[i] != 0 ? fill : scores[group][i];
            filled |= values.of[i] != 0 ? 1U << (4 * group + i) : 0;
          }
        }
      } else {
        HT_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const Quad values = values_of(group);
          HT_UNROLL
          for (int i = 0; i < 4; ++i) scores[group][i] += values.of[i];
        }
      }
    }
    return filled;
  }

  /// Hides the keys that are past the last one, or that causality forbids. KeyGradient never stores the former's rows.
  template <int kGroups>
  HT_PORTABLE void hide_keys(float (&scores)[kGroups][4], int tile) const {
    const bool is_diagonal = scoring_.is_causal && tile == own_tile_;
    const int columns = walked_rows() - tile * kScoreTile;
    if (!is_diagonal && (kOwnsKeys || columns >= kGroups * 8)) return;
    HT_UNROLL
    for (int half = 0; half < 2; ++half) {
      // The first visible column if the rows are keys, and otherwise the first hidden one.
      const int edge = kOwnsKeys ? row_in_tile(half) : is_diagonal ? lesser(columns, row_in_tile(half) + 1) : columns;
      HT_UNROLL
      for (int i = 0; i < kGroups * 2; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        if ((i / 2 * 8 + i % 2 < edge - first_column()) == kOwnsKeys) score = -INFINITY;
      }
    }
  }

  /// Dropout's choices, in the order of apply_masks().
  template <int kGroups>
  HT_PORTABLE std::uint32_t kept_bits(int tile) const {
    std::uint32_t kept = 0;
    if constexpr (kOwnsKeys) {
      const int first_query = tile * kScoreTile;
      const std::uint32_t* first = scoring_.kept_row(batch_, first_query) + (own_row(0) >> 5);
      HT_UNROLL
      for (int i = 0; i < kGroups * 2; ++i) {
        const int row = lesser(first_column() + i / 2 * 8 + i % 2, scoring_.queries - 1 - first_query);
        const auto word =
            Machine::template load<std::uint32_t>(first + static_cast<unsigned>(row * scoring_.kept_row_words())) >>
            (own_row(0) & 31);
        kept |= ((word & 1) | (word >> 6 & 4)) << (i / 2 * 4 + i % 2);
      }
    } else {
      HT_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int query = lesser(own_row(half), scoring_.queries - 1);
        const auto words = Machine::template load<WordPair>(scoring_.kept_row(batch_, query) + tile * 2);
        HT_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          kept |= (words.of[group / 4] >> first_column() >> group % 4 * 8 & 3) << (4 * group + 2 * half);
        }
      }
    }
    return kept;
  }

  template <int kGroups>
  HT_PORTABLE static void keep_only(float (&values)[kGroups][4], std::uint32_t bits) {
    HT_UNROLL
    for (int i = 0; i < kGroups * 4; ++i) values[i / 4][i % 4] = (bits >> i & 1) != 0 ? values[i / 4][i % 4] : 0;
  }

  /// Accumulators, rounded, are the next product's first operand just as they lie.
  template <int kGroups>
  HT_PORTABLE static void round_weights(const float (&values)[kGroups][4], unsigned (&weights)[kGroups / 2][4]) {
    HT_UNROLL
    for (int i = 0; i < kGroups * 2; ++i) {
      weights[i / 4][i % 4] = Machine::template pair_of<T>(values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    }
  }

  template <int kGroups>
  HT_PORTABLE void step(int tile, int stage) {
    if constexpr (kPass == FlashPass::Forward) {
      forward_step<kGroups>(tile, stage);
    } else {
      backward_step<kGroups>(tile, stage);
    }
  }

  /// The online softmax: the sums so far are rescaled to each new maximum.
  template <int kGroups>
  HT_PORTABLE void forward_step(int tile, int stage) {
    float scores[kGroups][4];
    Products::start_scores(scores, own_offset(), stage_offset(stage));
    Products::await(scores);
    if (!kPlain) apply_masks(scores, tile);
    hide_keys(scores, tile);

    float shift[2];
    float rescale[2];
    HT_UNROLL
    for (int half = 0; half < 2; ++half) {
      float top = top_[half];
      HT_UNROLL
      for (int group = 0; group < kGroups; ++group)
        top = fmaxf(top, fmaxf(scores[group][2 * half], scores[group][2 * half + 1]));
      top = across_row(top, [](float a, float b) { return fmaxf(a, b); });
      shift[half] = top == -INFINITY ? 0 : top;
      rescale[half] = Machine::exp2((top_[half] - shift[half]) * to_log2());
      top_[half] = top;
      sum_[half] *= rescale[half];
    }
    HT_UNROLL
    for (int i = 0; i < kGroups * 4; ++i) {
      float& score = scores[i / 4][i % 4];
      // A masked score may be too large to multiply before the subtraction.
      score = Machine::exp2(kPlain ? fmaf(score, to_log2(), -shift[i % 4 / 2] * to_log2())
                                   : (score - shift[i % 4 / 2]) * kLog2E);
      sum_[i % 4 / 2] += score;
    }
    HT_UNROLL
    for (int i = 0; i < Tile::kPacks * 4; ++i) result_[i / 4][i % 4] *= rescale[i % 4 / 2];
    if (has_dropout()) keep_only(scores, kept_bits<kGroups>(tile));

    unsigned weights[kGroups / 2][4];
    round_weights(scores, weights);
    Products::start_sums(result_, weights, stage_offset(stage) + Tile::kBytes);
    Products::await(result_);
  }

  /// Calls visit(group, i, value) with one of the statistics, for the query of each accumulator.
  template <int kGroups, class Visit>
  HT_PORTABLE void with_statistic(const float (&of_rows)[2], int field_offset, int stage, const Visit& visit) const {
    HT_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      Pair pair{{of_rows[0], of_rows[1]}};
      if constexpr (kOwnsKeys) {
        pair = Machine::template load<Pair>(Machine::shared_memory() + statistics_offset(stage) + field_offset +
                                            (group * 8 + first_column()) * 4);
      }
      HT_UNROLL
      for (int i = 0; i < 4; ++i) visit(group, i, pair.of[kOwnsKeys ? i % 2 : i / 2]);
    }
  }

  template <int kGroups>
  HT_PORTABLE void backward_step(int tile, int stage) {
    float scores[kGroups][4];
    float grads[kGroups][4];
    Products::start_scores(scores, own_offset(), stage_offset(stage));
    Products::start_scores(grads, own_offset() + Tile::kBytes, stage_offset(stage) + Tile::kBytes);
    Products::template await<1>(scores);
    std::uint32_t filled = 0;
    if (!kPlain) {
      filled = apply_masks(scores, tile);
      with_statistic<kGroups>(top_, offsetof(QueryStatistics, top), stage,
                              [&](int group, int i, float top) { scores[group][i] -= top; });
    }
    hide_keys(scores, tile);
    with_statistic<kGroups>(sum_, offsetof(QueryStatistics, log_sum), stage, [&](int group, int i, float log_sum) {
      scores[group][i] = Machine::exp2(fmaf(scores[group][i], to_log2(), -log_sum));
    });
    Products::await(grads);
    const std::uint32_t kept = has_dropout() ? kept_bits<kGroups>(tile) : 0;
    if (has_dropout()) keep_only(grads, kept);
    with_statistic<kGroups>(delta_, offsetof(QueryStatistics, delta), stage, [&](int group, int i, float delta) {
      grads[group][i] = scores[group][i] * fmaf(grads[group][i], kPlain ? 1 : scoring_.kept_scale, -delta);
    });
    if (!kPlain) keep_only(grads, ~filled);

    unsigned grad_weights[kGroups / 2][4];
    if constexpr (kOwnsKeys) {
      if (has_dropout()) keep_only(scores, kept);
      unsigned weights[kGroups / 2][4];
      round_weights(scores, weights);
      round_weights(grads, grad_weights);
      Products::start_sums(value_grad_, weights, stage_offset(stage) + Tile::kBytes);
      Products::start_sums(result_, grad_weights, stage_offset(stage));
      Products::await(value_grad_, result_);
    } else {
      round_weights(grads, grad_weights);
      if constexpr (!kPlain) {
        if (flash_.score_grad.data != nullptr) store_score_grads(grad_weights, tile);
      }
      Products::start_sums(result_, grad_weights, stage_offset(stage));
      Products::await(result_);
    }
  }

  /// The four threads of a row transpose their pairs, so that each has one group's 16 bytes.
  template <int kSteps>
  HT_PORTABLE void store_score_grads(const unsigned (&pairs)[kSteps][4], int tile) const {
    const int member = Machine::thread() & 3;
    HT_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int half = i % 2;
      const int step = i - half;
      Pack<T> pack{{pairs[step][half], pairs[step][2 + half], pairs[step + 1][half], pairs[step + 1][2 + half]}};
      HT_UNROLL
      for (int exchange = 0; exchange < 4; ++exchange) {
        const int bit = 1 + exchange / 2;
        std::uint32_t& low = pack.word[exchange % 2 * (3 - bit)];
        std::uint32_t& high = pack.word[exchange % 2 * (3 - bit) + bit];
        const bool is_high = (member & bit) != 0;
        const auto other =
            same_bits<std::uint32_t>(Machine::shuffle_xor(same_bits<float>(is_high ? +low : +high), bit));
        low = is_high ? other : low;
        high = is_high ? high : other;
      }
      const int column = tile * kScoreTile + step * 16 + member * kPack;
      T* row = flash_.score_grad.template row<T>(batch_, own_row(half));
      if (own_row(half) < scoring_.queries && column < scoring_.keys) Machine::store(row + column, pack);
    }
  }

  HT_PORTABLE void store_results() {
    float factors[2] = {scoring_.scale, scoring_.scale};
    if constexpr (kPass == FlashPass::Forward) {
      HT_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float sum = across_row(sum_[half], Plus());
        factors[half] = sum == 0 ? scoring_.empty_row : scoring_.kept_scale / sum;
        Pair saved{{top_[half], log2f(sum)}};
        if (kPlain) saved = {{0, saved.of[0] * to_log2() + saved.of[1]}};
        if (sum == 0) saved = {{0, INFINITY + scoring_.empty_row}};
        if (flash_.new_sums != nullptr && first_column() == 0 && own_row(half) < scoring_.queries) {
          Machine::store(flash_.new_sums + (int64_t{batch_} * scoring_.queries + own_row(half)) * 2, saved);
        }
      }
    }
    store(flash_.result, result_, factors, own_offset());
    if constexpr (kOwnsKeys) {
      store(flash_.value_grad, value_grad_, {scoring_.kept_scale, scoring_.kept_scale}, own_offset() + Tile::kBytes);
    }
  }

  /// A warp passes its rows through a tile that is no longer needed, so that it can store 16 bytes a thread.
  HT_PORTABLE void store(const FlashMatrices<void>& target, const Sums& sums, const float (&factors)[2],
                         int scratch) const {
    if (kOwnsKeys && tiling_.splits.value() > 1) return store_partial(target, sums, factors[0]);
    HT_UNROLL
    for (int i = 0; i < Tile::kPacks * 2; ++i) {
      const float* pair = sums[i / 2] + i % 2 * 2;
      Machine::store(Machine::shared_memory() + scratch + Tile::offset(row_in_tile(i % 2), i / 2) + first_column() * 2,
                     Machine::template pair_of<T>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]));
    }
    Machine::sync_warp();
    const int pack = group_thread() & (Tile::kPacks - 1);
    const int first_row = (group_thread() >> 5) * 16 + (group_thread() & 31) / Tile::kPacks;
    const int rows_left = pack * kPack < target.width ? own_rows() - own_tile_ * kScoreTile - first_row : 0;
    T* first = target.template row<T>(batch_, own_tile_ * kScoreTile + first_row) + pack * kPack;
    HT_UNROLL
    for (int down = 0; down < 16; down += 32 / Tile::kPacks) {
      const auto values =
          Machine::template load<Pack<T>>(Machine::shared_memory() + scratch + Tile::offset(first_row + down, pack));
      if (down < rows_left) Machine::store(first + down * target.pitch, values);
    }
  }

  HT_PORTABLE void store_partial(const FlashMatrices<void>& target, const Sums& sums, float factor) const {
    float* first = target.template row<float>(split_ * flash_.batches + batch_, own_row(0)) + first_column();
    HT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int width = own_row(half) < own_rows() ? target.width : 0;
      float* row = first + half * 8 * target.pitch;
      HT_UNROLL
      for (int pack = 0; pack < Tile::kPacks; ++pack) {
        const Pair pair{{sums[pack][2 * half] * factor, sums[pack][2 * half + 1] * factor}};
        if (pack * kPack < width) Machine::store(row + pack * kPack, pair);
      }
    }
  }

  const Flash& flash_;
  const Scoring& scoring_;
  const FlashTiling& tiling_;
  int group_ = Machine::warp() >> 2;
  int batch_ = 0;
  int split_ = 0;
  int own_tile_ = 0;
  int first_tile_ = 0;
  int end_tile_ = 0;

  // Of the thread's two rows. In Forward they run over the tiles, and `sum_` is the thread's share of the plain sum. In
  // QueryGradient they are the row's QueryStatistics.
  float top_[2] = {-INFINITY, -INFINITY};
  float sum_[2] = {};
  float delta_[2] = {};

  Sums result_ = {};
  Sums value_grad_ = {};
};

}  // namespace halftone::detail
