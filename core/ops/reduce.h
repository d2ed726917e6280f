#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Undoes broadcasting for a gradient. Returns `grad` itself if it has the shape, and otherwise a sum in FP32.
Tensor sum_to(const Tensor& grad, const Shape& shape);

/// Keeps the reduced dimensions, and is not on the tape.
Tensor mean_as(std::string_view name, const Tensor& x, const Shape& dims, DType dtype);

}  // namespace halftone::detail
