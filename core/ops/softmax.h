#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Whether `tensor` is a softmax's result, or a view of one, that has not been written since.
bool holds_probabilities(const Tensor& tensor);

}  // namespace halftone::detail
