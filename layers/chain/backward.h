#pragma once

#include "layers/chain/calls.h"

namespace halftone::detail {

/// The tensors that a chain's gradient flows to.
std::vector<Tensor> chain_inputs(const Chain& chain);

/// Puts the chain's `output` on the tape. `mask` is the last activation's, for a chain with an addend.
Tensor attach_chain_backward(const Chain& chain, const Tensor& output, const Tensor& mask);

/// If `grad` is the still pending gradient of a chain's source, the pass that will compute it.
std::optional<SourceGradientCall> source_gradient_behind(const Tensor& grad);

}  // namespace halftone::detail
