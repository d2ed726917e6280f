// The three passes of a convolution, without the tape. All tensors are channels-last and of the problem's type, but an
// output's gradient may be a slice of channels.
#pragma once

#include <optional>

#include "core/tensor/tensor_impl.h"
#include "layers/chain/fp8_call.h"
#include "layers/chain/quantized.h"
#include "layers/conv/fp8/weights.h"

namespace halftone::detail {

struct ConvOperands;

/// Pending, so that a chain can start from it and become its epilogue.
Tensor conv_forward(const ConvProblem& problem, const Tensor& input, const Tensor& weight,
                    const std::shared_ptr<Fp8Call>& calibrated = nullptr);

/// A forward pass or a data gradient without an epilogue, at once.
void run_half_pass(const ConvOperands& operands, const Tensor& result);

/// The forward pass that will compute `output`, if that is still pending.
std::optional<ConvOperands> forward_pass_behind(const Tensor& output);

/// Pending, so that the backward pass of the chain that feeds the convolution can become its epilogue.
Tensor conv_data_gradient(const ConvProblem& problem, const Tensor& weight, const Tensor& output_grad);

/// The same with JoinedOperands, whose K is the problem's `out_channels`. `input` may be a pending chain. With a call,
/// the operands and the weight are codes.
Tensor joined_data_gradient(const ConvProblem& problem, const Stored& output_grad, const Stored& input,
                            const Tensor& weight, const Tensor& affine, const std::shared_ptr<Fp8Call>& call);

/// If `bias_grad` is defined, it gets the FP32 sums of `output_grad` by channel.
Tensor conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                            const Tensor& bias_grad = {});
/// The same into `result`, which for a linear layer may be FP32.
void conv_weight_gradient(const ConvProblem& problem, const Tensor& input, const Tensor& output_grad,
                          const Tensor& result, const Tensor& bias_grad);
/// The same in FP32, by the project's own kernels, for results that the very next launch waits for.
void sum_over_pixels(const ConvProblem& problem, const Stored& input, const Stored& output_grad, const Tensor& products,
                     const Tensor& sums);

// The three passes on FP8 operands, for an FP16 problem. With a call, a pending result may be stored in FP8 too.
Tensor fp8_forward(const ConvProblem& problem, const Stored& input, const Fp8Weights& weights,
                   const std::shared_ptr<Fp8Call>& call);
Tensor fp8_data_gradient(const ConvProblem& problem, const Fp8Weights& weights, const Stored& output_grad,
                         const std::shared_ptr<Fp8Call>& call);
void fp8_weight_gradient(const ConvProblem& problem, const Stored& input, const Stored& output_grad,
                         const Tensor& result);

}  // namespace halftone::detail
