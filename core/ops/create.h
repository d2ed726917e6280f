#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Makes a contiguous tensor as the options ask, lets `fill` write it, and only then marks it as trainable.
Tensor create(const Shape& shape, const TensorOptions& options, DType default_dtype,
              const std::function<void(const Tensor&)>& fill);

}  // namespace halftone::detail
