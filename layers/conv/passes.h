// The three passes of a convolution, without the tape. All tensors are channels-last and of the problem's type, but an
// output's gradient may be a slice of channels.
#pragma once

#include "core/tensor/tensor_impl.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// Pending, so that a chain can start from it and become its epilogue.
Tensor conv_forward(const ConvProblem& problem, const Tensor& input, const Tensor& weight);

/// Pending, so that the backward pass of the chain that feeds the convolution can become its epilogue.
Tensor conv_data_gradient(const ConvProblem& problem, const Tensor& weight, const Tensor& output_grad);

/// If `bias_grad` is defined, it gets the FP32 sums of `output_grad` by channel.
Tensor conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                            const Tensor& bias_grad = {});
/// The same into `result`, which for a linear layer may be FP32.
void conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                          const Tensor& result, const Tensor& bias_grad);

}  // namespace halftone::detail
