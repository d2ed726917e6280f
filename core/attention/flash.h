// Attention in half precision whose scores never leave the chip: the algorithm of FlashAttention (Dao and others,
// 2022).
//
// There are three passes. In each, a warpgroup owns 64 rows, of queries or of keys, and walks over the other side's
// tiles. Backward computes the scores twice, once for each side, so that no gradient needs atomic additions: every
// result is repeatable, and is written once, in its final type and place.
#pragma once

#include <functional>

#include "core/attention/scoring.h"

namespace halftone::detail {

enum class FlashPass : std::uint8_t { Forward, QueryGradient, KeyGradient };

constexpr int kWidestFlashHead = 128;

/// The kernels exist for heads of 32, 64 and 128 features, and fill narrower ones with zeros.
constexpr int flash_head_for(int width) { return width <= 32 ? 32 : width <= 64 ? 64 : kWidestFlashHead; }

/// The warpgroups that a multiprocessor has registers for, to which the compiler is held.
constexpr int flash_resident_groups(FlashPass pass, int head, bool is_plain) {
  constexpr int kPlainGroups[3][3] = {{6, 5, 3}, {4, 4, 3}, {4, 3, 2}};
  constexpr int kOtherGroups[3][3] = {{4, 4, 3}, {4, 3, 2}, {3, 3, 2}};
  return (is_plain ? kPlainGroups : kOtherGroups)[static_cast<int>(pass)][head / 64];
}

/// A batch of matrices whose rows start at multiples of 16 bytes, and are filled up to one with zeros.
template <class Data>
struct FlashMatrices {
  Data* data = nullptr;
  BatchStrides batch;
  int64_t pitch = 0;
  int rows = 0;
  int width = 0;

  template <class T>
  HT_PORTABLE auto* row(int index, int row_index) const {
    using Element = std::conditional_t<std::is_const_v<Data>, const T, T>;
    return static_cast<Element*>(data) + batch.offset(index) + row_index * pitch;
  }
};

/// What backward needs to turn one tile of queries' scores into probabilities, and those into gradients.
struct QueryStatistics {
  float top[kScoreTile];
  float log_sum[kScoreTile];
  float delta[kScoreTile];  ///< The dot product of the output and its gradient.
};

/// Shared memory holds each group's own tiles, the stages of two tiles each, each stage's statistics, and mbarriers.
struct FlashTiling {
  /// Of the ring that the walked tiles pass through. More would leave room for fewer blocks, which is slower.
  static constexpr int kStages = 2;

  int head = 0;
  int groups = 1;      ///< Warpgroups in a block. They share the tiles that they walk over.
  Divisor row_blocks;  ///< The blocks among which a batch entry's own rows are divided.
  /// With few keys, KeyGradient also divides the queries among this many blocks. If it is above 1, the results are FP32
  /// partial sums, of which split s has the batch entries from s * batches on.
  Divisor splits;
  int tiles_per_split = 0;
  int statistics_offset = 0;
  int barriers_offset = 0;
  int shared_bytes = 0;
};

struct Flash {
  FlashPass pass = FlashPass::Forward;
  DType dtype = DType::Float16;
  int batches = 0;
  Scoring scoring;

  FlashTiling tiling;

  FlashMatrices<const void> query;
  FlashMatrices<const void> key;
  FlashMatrices<const void> value;
  FlashMatrices<const void> output;
  FlashMatrices<const void> output_grad;
  FlashMatrices<void> result;      ///< The output, the queries' gradient or the keys'.
  FlashMatrices<void> value_grad;  ///< Of KeyGradient.
  FlashMatrices<void> score_grad;  ///< QueryGradient stores this only for a mask that is trained.

  /// [batches, queries, 2]: `top` and `log_sum`, with which a probability is 2^((score - top) * log2(e) - log_sum).
  /// As one number they would lose the sum beside a mask of -1e9.
  float* new_sums = nullptr;
  const float* sums = nullptr;
  /// [batches, tiles of queries], from QueryGradient to KeyGradient.
  QueryStatistics* new_statistics = nullptr;
  const QueryStatistics* statistics = nullptr;

  /// The first or second operand whose rows a block owns, and the same of those that it walks over.
  template <FlashPass kPass>
  HT_PORTABLE const FlashMatrices<const void>& owned(int which) const {
    if (kPass == FlashPass::KeyGradient) return which == 0 ? key : value;
    return which == 0 ? query : output_grad;
  }
  template <FlashPass kPass>
  HT_PORTABLE const FlashMatrices<const void>& walked(int which) const {
    if (kPass == FlashPass::KeyGradient) return which == 0 ? query : output_grad;
    return which == 0 ? key : value;
  }
  HT_PORTABLE int64_t statistics_index(int batch, int tile) const {
    return int64_t{batch} * ceil_div(scoring.queries, kScoreTile) + tile;
  }
  /// Such launches have kernels of their own, with fewer registers.
  bool is_plain() const { return scoring.mask_count == 0 && !scoring.has_dropout && scoring.scale > 0; }
  int blocks() const { return batches * tiling.splits.value() * tiling.row_blocks.value(); }

  void cpu() const;
  void gpu(GpuStream stream) const;
};

/// For tests: while this is set, the calling thread's CPU launches go to it, so that it can emulate the GPU's kernel.
std::function<void(const Flash&)>& flash_emulator();

template <FlashPass kOwnPass, int kOwnHead, bool kIsPlain>
struct FlashVariant {
  static constexpr FlashPass kPass = kOwnPass;
  static constexpr int kHead = kOwnHead;
  static constexpr bool kPlain = kIsPlain;
};

/// Calls `visit` with the launch's FlashVariant.
template <class Visit>
void visit_flash_variant(const Flash& flash, const Visit& visit) {
  const auto with_head = [&]<FlashPass kPass, int kHead>() {
    flash.is_plain() ? visit(FlashVariant<kPass, kHead, true>()) : visit(FlashVariant<kPass, kHead, false>());
  };
  const auto with_pass = [&]<FlashPass kPass>() {
    if (flash.tiling.head == 32) return with_head.template operator()<kPass, 32>();
    if (flash.tiling.head == 64) return with_head.template operator()<kPass, 64>();
    with_head.template operator()<kPass, kWidestFlashHead>();
  };
  switch (flash.pass) {
    case FlashPass::Forward: return with_pass.template operator()<FlashPass::Forward>();
    case FlashPass::QueryGradient: return with_pass.template operator()<FlashPass::QueryGradient>();
    case FlashPass::KeyGradient: return with_pass.template operator()<FlashPass::KeyGradient>();
  }
}

}  // namespace halftone::detail
