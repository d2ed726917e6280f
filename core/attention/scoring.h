// What lies between attention's two products: the scale, masks, causality and dropout, in the form that kernels read.
// The leading dimensions of every tensor are numbered as one, the batch, which includes the heads.
#pragma once

#include "core/kernels/divisor.h"
#include "core/kernels/elements.h"
#include "core/kernels/generic.h"
#include "core/kernels/philox.h"

namespace halftone::detail {

/// Scores are computed in square tiles of this side, each by one warpgroup.
constexpr int kScoreTile = 64;
constexpr int kScoreTileThreads = 128;
constexpr int kMostScoreMasks = 3;

/// Where a tensor keeps each matrix of the batch. Dimension 0 is the innermost.
struct BatchStrides {
  static constexpr int kDims = 3;

  Divisor size[kDims - 1];
  int64_t stride[kDims] = {};

  HT_PORTABLE int64_t offset(int batch) const {
    const Divisor::Result inner = size[0].divide(batch);
    const Divisor::Result outer = size[1].divide(inner.quotient);
    return inner.remainder * stride[0] + outer.remainder * stride[1] + outer.quotient * stride[2];
  }
};

/// A mask as FP32 tiles, each in the order of the tensor cores' accumulators: [8 groups of columns, 128 threads, 4].
/// A warp then reads its share with whole 16-byte loads, and needs neither strides nor bounds.
struct TiledMask {
  const float* tiles = nullptr;
  BatchStrides batch;
  int64_t row_tile_stride = 0;  ///< 0 where the mask is broadcast, as is the next.
  int64_t column_tile_stride = 0;
  bool fills = false;  ///< A score becomes `fill` where the mask is not 0. Otherwise the mask is added to it.
  float fill = 0;

  HT_PORTABLE const float* tile(int index, int row_tile, int column_tile) const {
    return tiles + batch.offset(index) + row_tile * row_tile_stride + column_tile * column_tile_stride;
  }
  HT_PORTABLE float at(int index, int row, int column) const {
    const int thread = row % kScoreTile / 16 * 32 + row % 8 * 4 + column % 8 / 2;
    const int place = (column % kScoreTile / 8 * kScoreTileThreads + thread) * 4 + row % 16 / 8 * 2 + column % 2;
    return tile(index, row / kScoreTile, column / kScoreTile)[place];
  }
};

/// Makes a TiledMask from [batches, rows, columns], one element for each index. Edge tiles repeat the last row and
/// column.
struct TileMask {
  int64_t count = 0;
  int rows = 0;
  int columns = 0;
  int64_t strides[3] = {};
  float factor = 1;
  bool inverts = false;
  Input mask;
  float* tiles = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t tile = index / (int64_t{kScoreTile} * kScoreTile);
    const auto place = static_cast<int>(index % (int64_t{kScoreTile} * kScoreTile));
    const int column_tiles = ceil_div(columns, kScoreTile);
    const int row_tiles = ceil_div(rows, kScoreTile);
    const int thread = place / 4 % kScoreTileThreads;
    const int64_t row =
        tile / column_tiles % row_tiles * kScoreTile + (thread / 32 * 16 + thread % 32 / 4 + place % 4 / 2 * 8);
    const int64_t column =
        tile % column_tiles * kScoreTile + (place / (4 * kScoreTileThreads) * 8 + thread % 4 * 2 + place % 2);
    const float value =
        mask.get(tile / column_tiles / row_tiles * strides[0] + lesser<int64_t>(row, rows - 1) * strides[1] +
                 lesser<int64_t>(column, columns - 1) * strides[2]);
    tiles[index] = inverts ? 1 - value : value * factor;
  }
};

/// Draws dropout's choices as one bit for each score, 32 to an index, with every query's row starting a new word. They
/// are the choices that `dropout` makes for contiguous probabilities from the same state, so attention that is written
/// out in ops gives the same result fused and unfused.
struct DrawKeptScores {
  int64_t count = 0;
  int keys = 0;
  int row_words = 0;
  std::uint32_t threshold = 0;  ///< Scores that draw less, of 16 bits, are dropped.
  const RandomState* random = nullptr;
  std::uint32_t* kept = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto first_key = static_cast<int>(index % row_words * 32);
    const int64_t first = index / row_words * keys + first_key;
    const auto skipped = static_cast<int>(first % kPack);
    std::uint64_t bits = 0;
    for (int pack = 0; pack * kPack < skipped + lesser(32, keys - first_key); ++pack) {
      const RandomBits drawn = random->bits(first / kPack + pack);
      std::uint32_t byte = 0;
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) byte |= ((drawn.word[i / 2] >> 16 * (i % 2) & 0xFFFF) < threshold ? 0U : 1U) << i;
      bits |= std::uint64_t{byte} << pack * kPack;
    }
    kept[index] = static_cast<std::uint32_t>(bits >> skipped);
  }
};

struct Scoring {
  int queries = 0;
  int keys = 0;
  float scale = 1;
  int mask_count = 0;
  TiledMask masks[kMostScoreMasks];   ///< Applied in order, after the scale.
  bool masks_are_transposed = false;  ///< Their rows are keys.
  bool is_causal = false;
  float empty_row = 0;  ///< The probabilities of a query whose scores are all -infinity: 0 or NaN.
  bool has_dropout = false;
  const std::uint32_t* kept = nullptr;  ///< From DrawKeptScores.
  float kept_scale = 1;

  struct Score {
    float value;
    bool is_filled;  ///< It does not depend on the query and the key, which get no gradient from it.
  };

  HT_PORTABLE Score score(int batch, int query, int key, float product) const {
    if (is_causal && key > query) return {-INFINITY, true};
    Score result{product * scale, false};
    for (int index = 0; index < mask_count; ++index) {
      const TiledMask& mask = masks[index];
      const float value = masks_are_transposed ? mask.at(batch, key, query) : mask.at(batch, query, key);
      if (!mask.fills) {
        result.value += value;
      } else if (value != 0) {
        result = {mask.fill, true};
      }
    }
    return result;
  }

  HT_PORTABLE int kept_row_words() const { return ceil_div(keys, kScoreTile) * 2; }
  HT_PORTABLE const std::uint32_t* kept_row(int batch, int query) const {
    return kept + (int64_t{batch} * queries + query) * kept_row_words();
  }
  /// 1 or 0.
  HT_PORTABLE float keeps(int batch, int query, int key) const {
    return !has_dropout || (kept_row(batch, query)[key / 32] >> key % 32 & 1) != 0 ? 1 : 0;
  }
};

/// Turns rows of FP32 products into probabilities after dropout and, given the gradients of those, into the products'
/// gradients. The rows are `rows` queries from `first_query` on, of each batch entry from `first_batch` on.
struct WeighScores {
  int64_t count = 0;
  int length = 0;
  int rows = 0;
  int first_batch = 0;
  int first_query = 0;
  Scoring scoring;
  const float* products = nullptr;
  const float* weight_grads = nullptr;
  Output weights;
  Output product_grads;
  OutputRows score_grads;  ///< Before the scale, for a mask that is trained.

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const int batch = first_batch + static_cast<int>(index / rows);
    const int query = first_query + static_cast<int>(index % rows);
    const float* own = products + index * length;
    // Without branches in the loops, a thread has several loads in flight.
    if (scoring.mask_count == 0 && !scoring.is_causal && !scoring.has_dropout) {
      weigh(
          index, team,
          [&](int key) {
            return Scoring::Score{own[key] * scoring.scale, false};
          },
          [](int /*key*/) { return 1.0F; });
    } else {
      weigh(
          index, team, [&](int key) { return scoring.score(batch, query, key, own[key]); },
          [&](int key) { return scoring.keeps(batch, query, key) * scoring.kept_scale; });
    }
  }

 private:
  template <class Team, class Score, class Dropout>
  HT_PORTABLE void weigh(int64_t index, Team team, const Score& score, const Dropout& dropout) const {
    const int64_t start = index * length;
    const auto weight_grad = [&](int key) {
      return weight_grads != nullptr ? weight_grads[start + key] * dropout(key) : 0;
    };
    float top = -INFINITY;
    HT_UNROLL_SOME
    for (int key = team.lane(); key < length; key += Team::kSize) top = Largest()(top, score(key).value);
    top = team.reduce(top, Largest());
    if (top == -INFINITY) top = 0;
    float sum = 0;
    float delta = 0;
    HT_UNROLL_SOME
    for (int key = team.lane(); key < length; key += Team::kSize) {
      const float term = expf(score(key).value - top);
      sum += term;
      delta += term * weight_grad(key);
    }
    sum = team.reduce(sum, Plus());
    const float share = sum == 0 ? scoring.empty_row : 1 / sum;
    delta = team.reduce(delta, Plus()) * share;
    for (int key = team.lane(); key < length; key += Team::kSize) {
      const Scoring::Score own = score(key);
      const float probability = expf(own.value - top) * share;
      const float grad = own.is_filled ? 0 : probability * (weight_grad(key) - delta);
      weights.set(start + key, probability * dropout(key));
      if (product_grads) product_grads.set(start + key, grad * scoring.scale);
      if (score_grads) score_grads.set(index * score_grads.pitch + key, grad);
    }
  }
};

}  // namespace halftone::detail
