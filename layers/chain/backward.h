#pragma once

#include "layers/chain/calls.h"

namespace halftone::detail {

/// The tensors that a chain's gradient flows to.
std::vector<Tensor> chain_inputs(const Chain& chain);

/// Puts the chain's `output` on the tape. `mask` is the last activation's, for a chain with an addend.
Tensor attach_chain_backward(const Chain& chain, const Tensor& output, const Tensor& mask);

/// Sums `grad`, which has aligned rows or is channels-last, by channel into the FP32 `bias_grad`.
void sum_bias_gradient(const Tensor& grad, const Tensor& bias_grad);
/// Its second half, for the GradientSums [channels, parts] that another kernel has taken.
void finish_bias_gradient(const Tensor& partial_sums, const Tensor& bias_grad);

/// If `grad` is the still pending gradient of a chain's source, the pass that will compute it.
std::optional<SourceGradientCall> source_gradient_behind(const Tensor& grad);

}  // namespace halftone::detail
