// A 2x2 max pool of stored half values, which the chain after it takes into its own passes.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Whether the kernels of halved.h can pool a tensor of this shape and type.
bool can_halve(const Tensor& input);

/// Makes `pooled`, and `winners` if it is defined, pending. `input` is channels-last and aligned.
void defer_halving(const Tensor& input, const Tensor& pooled, const Tensor& winners);

/// Writes `input_grad` if `grad` is still waiting for a chain's last pass, and otherwise returns false.
bool halve_backward(const Tensor& grad, const Tensor& winners, const Tensor& input_grad);

}  // namespace halftone::detail
