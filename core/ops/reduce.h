#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Undoes broadcasting for a gradient. Returns `grad` itself if it has the shape, and otherwise a sum in FP32.
Tensor sum_to(const Tensor& grad, const Shape& shape);

}  // namespace halftone::detail
