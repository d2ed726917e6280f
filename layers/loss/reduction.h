#pragma once

#include <halftone/layers/loss.h>

namespace halftone::detail {

/// sum / count, or 0 for a count of 0. Both are FP32 scalars. A NaN in the sum stays.
Tensor mean_or_zero(const Tensor& sum, const Tensor& count);

/// Returns `loss`, which now tells Amp that it is a mean over `count` targets.
Tensor with_mean_count(const Tensor& loss, const Tensor& count);

}  // namespace halftone::detail
