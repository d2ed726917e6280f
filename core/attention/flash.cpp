// Tiles and launches the flash kernels.
#include "core/attention/flash.h"

#include <halftone/core/ops.h>

#include "core/attention/routes.h"
#include "core/device/card.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

/// The CPU takes an H100's launches.
const Card& flash_card(const Attention& attention) {
  const Card* card = target_card(attention.query.device());
  return card != nullptr ? *card : kAbsentH100;
}

int flash_head_of(const Attention& attention) {
  return flash_head_for(static_cast<int>(greater(attention.query.size(-1), attention.value.size(-1))));
}

void lay_out_shared_memory(FlashPass pass, FlashTiling& tiling) {
  const int stages = lesser(FlashTiling::kStages, tiling.tiles_per_split);
  const int tiles = tiling.groups * (pass == FlashPass::Forward ? 1 : 2) + 2 * stages;
  tiling.statistics_offset = tiles * kScoreTile * tiling.head * 2;
  tiling.barriers_offset =
      tiling.statistics_offset + (pass == FlashPass::KeyGradient ? stages * int{sizeof(QueryStatistics)} : 0);
  tiling.shared_bytes = tiling.barriers_offset + (FlashTiling::kStages + 1) * 8;
}

/// The number that ends soonest, in units of one tile's time, if `blocks` take turns at `places` on the card.
int splits_for(int64_t blocks, int tiles, int64_t places) {
  constexpr int kMostSplits = 128;
  constexpr int kBlockOverhead = 3;
  constexpr int kSumOverhead = 8;
  const auto cost = [&](int splits) {
    return ceil_div(blocks * splits, places) * (ceil_div(tiles, splits) + kBlockOverhead) +
           (splits > 1 ? kSumOverhead : 0);
  };
  int best = 1;
  // Once the card is full many times over, the partial sums would only cost memory.
  for (int splits = 2; splits <= lesser(tiles, kMostSplits) && blocks * splits <= 4 * places; ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

FlashTiling choose_tiling(const Flash& flash, int head, const Card& card) {
  const bool owns_keys = flash.pass == FlashPass::KeyGradient;
  const int own_tiles = ceil_div(owns_keys ? flash.scoring.keys : flash.scoring.queries, kScoreTile);
  const int walked_tiles = ceil_div(owns_keys ? flash.scoring.queries : flash.scoring.keys, kScoreTile);
  const int resident = flash_resident_groups(flash.pass, head, flash.is_plain());
  FlashTiling tiling;
  tiling.head = head;
  // Warpgroups that share a block wait for each other, which pays only where the tiles' traffic is the limit.
  constexpr int kManyTiles = 8;
  tiling.groups = flash.pass == FlashPass::Forward && head == kWidestFlashHead && own_tiles >= kManyTiles ? 2 : 1;
  tiling.row_blocks = Divisor(ceil_div(own_tiles, tiling.groups));
  if (owns_keys) {
    tiling.splits = Divisor(splits_for(int64_t{flash.batches} * tiling.row_blocks.value(), walked_tiles,
                                       int64_t{card.multiprocessors} * (resident / tiling.groups)));
  }
  tiling.tiles_per_split = ceil_div(walked_tiles, tiling.splits.value());
  lay_out_shared_memory(flash.pass, tiling);
  return tiling;
}

bool is_flash_operand(const Tensor& matrices) {
  for (int64_t dim = 0; dim + 1 < matrices.dim(); ++dim) {
    if (matrices.size(dim) > 1 && matrices.strides()[dim] % kPack != 0) return false;
  }
  return matrices.size(-1) % kPack == 0 && matrices.strides().back() == 1 && alignment_of(matrices) >= 16 &&
         (matrices.size(-2) == 1 || matrices.strides().end()[-2] > 0) && batch_strides_of(matrices);
}

/// `matrices` itself if the kernels can take it, and otherwise a new tensor with rows of whole packs.
Tensor flash_place_for(const Tensor& matrices) {
  if (is_flash_operand(matrices)) return matrices;
  Shape shape = matrices.shape();
  shape.back() = ceil_div<int64_t>(shape.back(), kPack) * kPack;
  return new_contiguous(shape, matrices.dtype(), matrices.device());
}

Tensor flash_operand(const Tensor& matrices) {
  Tensor place = flash_place_for(matrices);
  if (place.is_same(matrices)) return place;
  if (place.size(-1) != matrices.size(-1)) place.fill_(0);
  copy_into(place.slice(-1, 0, matrices.size(-1)), matrices);
  return place;
}

void deliver(const Tensor& target, const Tensor& place) {
  if (!place.is_same(target)) copy_into(target, place.slice(-1, 0, target.size(-1)));
}

class FlashLaunch : public Launch<Flash> {
 public:
  /// `operands` has passed through flash_operand(). `products` counts those of the scores' size, for the profile.
  FlashLaunch(std::string_view name, FlashPass pass, const Attention& operands, const ScoringTensors& scoring,
              int products)
      : Launch(name) {
    Flash& flash = **this;
    flash.pass = pass;
    flash.dtype = operands.query.dtype();
    flash.batches = static_cast<int>(operands.batches());
    scoring.bind(*this);
    flash.tiling = choose_tiling(flash, flash_head_of(operands), flash_card(operands));
    bind_matrices(flash.query, operands.query);
    bind_matrices(flash.key, operands.key);
    bind_matrices(flash.value, operands.value);

    const auto queries = static_cast<double>(operands.queries());
    const auto keys = static_cast<double>(operands.keys());
    const double diagonal = lesser(queries, keys);
    const double scores = operands.is_causal ? diagonal * (queries - diagonal / 2) : queries * keys;
    set_flops(scores * flash.batches * products * (flash.query.width + flash.value.width));
  }

  template <class Data>
  void bind_matrices(FlashMatrices<Data>& field, const Tensor& matrices) {
    if (!matrices.defined()) return;
    field.batch = batch_strides_of(matrices).value_or(BatchStrides());
    field.pitch = matrices.size(-2) > 1 ? matrices.strides().end()[-2] : 0;
    field.rows = static_cast<int>(matrices.size(-2));
    field.width = static_cast<int>(matrices.size(-1));
    if constexpr (std::is_const_v<Data>) {
      read(field.data, matrices);
    } else {
      write(field.data, matrices);
    }
  }
};

Attention with_flash_operands(Attention attention) {
  for (Tensor* operand : {&attention.query, &attention.key, &attention.value}) *operand = flash_operand(*operand);
  return attention;
}

}  // namespace

std::function<void(const Flash&)>& flash_emulator() {
  thread_local std::function<void(const Flash&)> emulator;
  return emulator;
}

bool fits_flash(const Attention& attention) {
  const Card& card = flash_card(attention);
  if (card.capability < tensor_core_capability(attention.query.dtype()) || attention.query.size(-1) == 0 ||
      greater(attention.query.size(-1), attention.value.size(-1)) > kWidestFlashHead ||
      attention.batches() * ceil_div<int64_t>(greater(attention.queries(), attention.keys()), kScoreTile) > INT32_MAX) {
    return false;
  }
  FlashTiling smallest;
  smallest.head = flash_head_of(attention);
  smallest.tiles_per_split = FlashTiling::kStages;
  lay_out_shared_memory(FlashPass::KeyGradient, smallest);
  return smallest.shared_bytes <= card.shared_bytes;
}

void flash_forward(const Attention& attention, const Tensor& output, const Tensor& sums) {
  const Tensor place = flash_place_for(output);
  FlashLaunch launch("attention", FlashPass::Forward, with_flash_operands(attention), ScoringTensors(attention), 2);
  launch.bind_matrices(launch->result, place);
  launch.write(launch->new_sums, sums);
  launch.set_repeat(Repeat::Convolution);
  launch.run();
  deliver(output, place);
}

void flash_backward(const Attention& attention, const Tensor& output, const Tensor& sums, const Tensor& output_grad,
                    const AttentionGradients& grads) {
  const Attention operands = with_flash_operands(attention);
  const Tensor grad = flash_operand(output_grad);
  ScoringTensors scoring(attention);
  const Tensor statistics = new_contiguous({attention.batches(), ceil_div<int64_t>(attention.queries(), kScoreTile),
                                            sizeof(QueryStatistics) / sizeof(float)},
                                           DType::Float32, grad.device());
  // The kernel never visits the tiles that causality hides.
  if (grads.scores.defined() && attention.is_causal) grads.scores.fill_(0);

  const Tensor query_place = flash_place_for(grads.query);
  FlashLaunch queries("attention_query_gradient", FlashPass::QueryGradient, operands, scoring, 3);
  queries.bind_matrices(queries->output, flash_operand(output));
  queries.bind_matrices(queries->output_grad, grad);
  queries.read(queries->sums, sums);
  queries.bind_matrices(queries->result, query_place);
  queries.bind_matrices(queries->score_grad, grads.scores);
  queries.write(queries->new_statistics, statistics);
  queries.run();
  deliver(grads.query, query_place);
  if (!grads.key.defined()) return;

  scoring.transpose_masks(attention);
  FlashLaunch keys("attention_key_gradient", FlashPass::KeyGradient, operands, scoring, 4);
  const int splits = keys->tiling.splits.value();
  const auto place_for = [&](const Tensor& target, const Tensor& operand) {
    if (splits == 1) return flash_place_for(target);
    return new_contiguous({splits, attention.batches(), attention.keys(), operand.size(-1)}, DType::Float32,
                          grad.device());
  };
  const Tensor key_place = place_for(grads.key, operands.key);
  const Tensor value_place = place_for(grads.value, operands.value);
  keys.bind_matrices(keys->output_grad, grad);
  keys.read(keys->statistics, statistics);
  keys.bind_matrices(keys->result, key_place);
  keys.bind_matrices(keys->value_grad, value_place);
  keys.run();
  deliver(grads.key, splits == 1 ? key_place : sum(key_place, {0}).reshape(operands.key.shape()));
  deliver(grads.value, splits == 1 ? value_place : sum(value_place, {0}).reshape(operands.value.shape()));
}

}  // namespace halftone::detail
