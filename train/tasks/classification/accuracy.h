// The loss and the top-1 accuracy of a classifier.
#pragma once

#include <halftone/core/tensor.h>

#include "train/base/record.h"

namespace halftone::train {

/// The summed loss and the number of right answers, for logits [N, classes].
Tensor loss_and_hits(const Tensor& logits, const Tensor& labels);

/// `samples`, `loss` and `accuracy`, from the loss_and_hits() of each batch. Ranks share the batches.
Record accuracy_over(std::int64_t batches, std::int64_t samples,
                     const std::function<Tensor(std::int64_t)>& score_batch);

}  // namespace halftone::train
