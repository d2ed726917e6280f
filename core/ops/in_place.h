// Where PyTorch's tensor is row-major and ours is channels-last, its reshape gives a view and ours a copy. A write into
// such a copy is passed on to a convolution's filters and what is shaped after them, and otherwise draws a warning.
#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone::detail {

/// `copy` is new, and holds `source`'s elements in row-major order.
void note_reshaped_copy(const Tensor& copy, const Tensor& source);

/// Every write of the user's goes through this. `edit` is given the target's current values, in FP32 if it has a
/// master, and changes them in place.
void write_in_place(std::string_view op, const Tensor& target, const std::function<void(const Tensor& values)>& edit);

}  // namespace halftone::detail
