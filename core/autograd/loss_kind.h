// How a loss was reduced over its targets, which decides how micro-batches and ranks combine it.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

struct LossKind {
  Tensor mean_count;         ///< For a mean, the FP32 scalar that its sum was divided by.
  bool is_sum = false;       ///< A loss function's sum over its targets.
  bool is_declared = false;  ///< By the user, who therefore knows how it is combined.
};

/// Neither a mean nor a sum, unless it was set.
inline LossKind loss_kind(const Tensor& loss) {
  const auto kind = TensorImpl::of(loss).attached<LossKind>();
  return kind ? *kind : LossKind{};
}

inline void set_loss_kind(const Tensor& loss, LossKind kind) {
  may_outlive_step(kind.mean_count);
  TensorImpl::of(loss).attach(std::make_shared<LossKind>(std::move(kind)));
}

}  // namespace halftone::detail
