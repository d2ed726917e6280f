// The host side of halved.h: a 2x2 max pool of FP16 or BF16 values, fused into the chain that follows it.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Whether the kernels of halved.h can pool a tensor of this shape and type.
bool can_halve(const Tensor& input);

/// Makes `pooled`, and `winners` if it is defined, pending. `input` is channels-last and aligned.
void defer_halving(const Tensor& input, const Tensor& pooled, const Tensor& winners);

/// If `grad` is a chain's pending source gradient, computes it and unpools it into `input_grad`. Otherwise false.
bool halve_backward(const Tensor& grad, const Tensor& winners, const Tensor& input_grad);

}  // namespace halftone::detail
