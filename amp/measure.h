#pragma once

#include <halftone/amp/numerics.h>
#include <halftone/core/tensor.h>

namespace halftone::detail {

struct Measurement : ValueRange {
  std::int64_t infinite = 0;  ///< The rest of `not_finite` is NaN.
};

/// Waits for the device. The tensor is floating.
Measurement measure(const Tensor& tensor);

void merge(ValueRange& total, const ValueRange& part);

}  // namespace halftone::detail
