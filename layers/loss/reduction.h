#pragma once

#include <halftone/layers/loss.h>

namespace halftone::detail {

struct ReductionSteps {
  bool sums;
  bool divides;
};
ReductionSteps steps_of(Reduction reduction);

/// sum / count, or 0 for a count of 0. Both are FP32 scalars. A NaN in the sum stays.
Tensor mean_or_zero(const Tensor& sum, const Tensor& count);

/// Returns `loss`, which now tells Amp how it was reduced. `count` is a mean's targets.
Tensor marked_as(Reduction reduction, const Tensor& loss, const Tensor& count);

}  // namespace halftone::detail
