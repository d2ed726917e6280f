#include "core/attention/routes.h"

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

constexpr double kDropoutLevels = 65536;

std::uint32_t dropout_threshold(const Attention& attention) {
  return static_cast<std::uint32_t>(std::lround(attention.dropout * kDropoutLevels));
}

/// With as many dimensions as the scores, and size 1 in each that it is broadcast along.
Tensor without_repeats(const ScoreMask& mask) {
  Shape shape = mask.scores;
  const Shape strides = broadcast_strides("attention", mask.values, shape);
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (strides[dim] == 0) shape[dim] = 1;
  }
  return view_of(mask.values, shape, strides);
}

Shape with_matrix(Shape shape, int64_t rows, int64_t columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

}  // namespace

std::optional<BatchStrides> batch_strides_of(const Tensor& matrices) {
  const Shape batch(matrices.shape().begin(), matrices.shape().end() - 2);
  const MergedDims merged =
      merge_dims(batch, {contiguous_strides(batch), {matrices.strides().begin(), matrices.strides().end() - 2}});
  if (merged.sizes.size() > BatchStrides::kDims) return std::nullopt;
  BatchStrides result;
  for (std::size_t dim = 0; dim < merged.sizes.size() && merged.sizes[dim] > 1; ++dim) {
    if (dim + 1 < BatchStrides::kDims) result.size[dim] = Divisor(static_cast<int>(merged.sizes[dim]));
    result.stride[dim] = merged.strides[1][dim];
  }
  return result;
}

Tensor draw_kept_scores(const Attention& attention) {
  Launch<DrawKeptScores> launch("attention_dropout");
  launch->keys = static_cast<int>(attention.keys());
  launch->row_words = ceil_div(launch->keys, kScoreTile) * 2;
  Tensor kept = new_contiguous({attention.batches(), attention.queries(), launch->row_words}, DType::Int32,
                               attention.query.device());
  launch->count = kept.numel();
  launch->threshold = dropout_threshold(attention);
  launch.read(launch->random, attention.random);
  launch.write(launch->kept, kept);
  launch.run();
  return kept;
}

ScoringTensors::ScoringTensors(const Attention& attention) : kept_(attention.kept) {
  scoring_.queries = static_cast<int>(attention.queries());
  scoring_.keys = static_cast<int>(attention.keys());
  scoring_.scale = static_cast<float>(attention.scale);
  scoring_.is_causal = attention.is_causal;
  scoring_.empty_row = attention.empty_row;
  scoring_.has_dropout = kept_.defined();
  const std::uint32_t threshold = dropout_threshold(attention);
  scoring_.kept_scale =
      threshold < kDropoutLevels ? static_cast<float>(kDropoutLevels / (kDropoutLevels - threshold)) : 0;
  tile_masks(attention);
}

void ScoringTensors::transpose_masks(const Attention& attention) {
  scoring_.masks_are_transposed = true;
  tile_masks(attention);
}

void ScoringTensors::tile_masks(const Attention& attention) {
  constexpr int64_t kTileElements = int64_t{kScoreTile} * kScoreTile;
  scoring_.mask_count = 0;
  for (const ScoreMask& mask : attention.masks) {
    Tensor source = without_repeats(mask);
    if (scoring_.masks_are_transposed) source = source.transpose(-1, -2);
    const int64_t rows = source.size(-2);
    const int64_t columns = source.size(-1);
    const int64_t row_tiles = ceil_div<int64_t>(rows, kScoreTile);
    const int64_t row_elements = ceil_div<int64_t>(columns, kScoreTile) * kTileElements;
    const Shape whole = with_matrix(mask.scores, row_tiles, row_elements);
    Tensor tiles =
        new_contiguous(with_matrix(source.shape(), row_tiles, row_elements), DType::Float32, source.device());
    if (!batch_strides_of(tiles.expand(whole))) {
      source = source.expand(with_matrix(whole, rows, columns));
      tiles = new_contiguous(whole, DType::Float32, source.device());
    }
    source = source.reshape({-1, rows, columns});

    const bool fills = mask.kind != ScoreMask::Kind::Adds;
    Launch<TileMask> launch("attention_mask");
    launch->count = tiles.numel();
    launch->rows = static_cast<int>(rows);
    launch->columns = static_cast<int>(columns);
    std::ranges::copy(source.strides(), launch->strides);
    launch->factor = fills ? 1 : mask.number;
    launch->inverts = mask.kind == ScoreMask::Kind::FillsWhereFalse;
    launch.read(launch->mask, source);
    launch.write(launch->tiles, tiles);
    launch.run();

    tiles_[scoring_.mask_count] = tiles;
    scoring_.masks[scoring_.mask_count++] = {nullptr,
                                             batch_strides_of(tiles.expand(whole)).value_or(BatchStrides()),
                                             rows > 1 ? row_elements : 0,
                                             columns > 1 ? kTileElements : 0,
                                             fills,
                                             mask.number};
  }
}

}  // namespace halftone::detail
