// The three passes of a convolution, without the tape. All tensors are channels-last and of the problem's type, but an
// output's gradient may be a slice of channels.
#pragma once

#include <optional>

#include "core/tensor/tensor_impl.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

struct ConvOperands;

/// Pending, so that a chain can start from it and become its epilogue.
Tensor conv_forward(const ConvProblem& problem, const Tensor& input, const Tensor& weight);

/// The forward pass that will compute `output`, if that is still pending.
std::optional<ConvOperands> forward_pass_behind(const Tensor& output);

/// Pending, so that the backward pass of the chain that feeds the convolution can become its epilogue.
Tensor conv_data_gradient(const ConvProblem& problem, const Tensor& weight, const Tensor& output_grad);

/// The same with JoinedOperands, whose K is the problem's `out_channels`. `input` may be a pending chain.
Tensor joined_data_gradient(const ConvProblem& problem, const Tensor& output_grad, const Tensor& input,
                            const Tensor& weight, const Tensor& affine);

/// If `bias_grad` is defined, it gets the FP32 sums of `output_grad` by channel.
Tensor conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                            const Tensor& bias_grad = {});
/// The same into `result`, which for a linear layer may be FP32.
void conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                          const Tensor& result, const Tensor& bias_grad);
/// The same in FP32, by the project's own kernels, for results that the very next launch waits for.
void sum_over_pixels(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad, const Tensor& products,
                     const Tensor& sums);

}  // namespace halftone::detail
