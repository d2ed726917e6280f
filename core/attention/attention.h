// Attention as one differentiable op, behind scaled_dot_product_attention and lazy_scores.h. It has two routes, which
// are chosen in the same way on both devices: the flash kernels (flash.h), and GEMMs over chunks of the scores.
#pragma once

#include <halftone/core/tensor.h>

#include <vector>

namespace halftone::detail {

struct ScoreMask {
  enum class Kind : std::uint8_t { Adds, FillsWhereTrue, FillsWhereFalse };

  Tensor values;  ///< Floating if it adds, and otherwise Bool.
  Shape scores;   ///< [..., queries, keys], to which `values` broadcasts.
  Kind kind = Kind::Adds;
  float number = 1;  ///< What `values` is multiplied by, or what the scores are filled with.
};

/// dropout(softmax(masks(query * transpose(key) * scale))) * value. The leading dimensions of the operands and of each
/// mask's `scores` may be grouped differently, as by a reshape, but must have the same number of elements.
struct Attention {
  Tensor query;  ///< [..., queries, features]
  Tensor key;    ///< [..., keys, features], of the same type.
  Tensor value;  ///< [..., keys, value features], of the same type. The output has its leading dimensions.
  double scale = 1;
  /// At most kMostScoreMasks, applied in order. One that requires a gradient may not come after one that fills.
  std::vector<ScoreMask> masks{};
  bool is_causal = false;
  float empty_row = 0;  ///< See Scoring.
  double dropout = 0;
  Tensor random{};  ///< From draw_random_state(), if there is dropout.
  Tensor kept{};    ///< What attend() draws from that.

  std::int64_t batches() const;
  std::int64_t queries() const { return query.size(-2); }
  std::int64_t keys() const { return key.size(-2); }
};

/// With the tape. The caller has checked the arguments.
Tensor attend(Attention attention);

}  // namespace halftone::detail
