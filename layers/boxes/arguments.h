// Checks that the ops on boxes share. Errors name `op` and the argument's `role`.
#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone::detail {

/// As kernels take them (see Box), from any floating [..., 4].
Tensor as_boxes(std::string_view op, std::string_view role, const Tensor& boxes);
/// Dense, or undefined if `valid` is.
Tensor as_validity(std::string_view op, std::string_view role, const Tensor& valid, const Shape& shape);
/// Dense Int64.
Tensor as_integers(std::string_view op, std::string_view role, const Tensor& integers, const Shape& shape);

/// Of a tensor of boxes, without the last dimension.
inline Shape list_shape(const Tensor& boxes) { return {boxes.shape().begin(), boxes.shape().end() - 1}; }

}  // namespace halftone::detail
