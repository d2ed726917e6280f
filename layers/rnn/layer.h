#pragma once

#include <halftone/layers/lstm.h>

#include <span>

namespace halftone::detail {

/// One layer in one or two directions, as a differentiable op that computes in `dtype`. Its arguments have been
/// checked, `lengths` is dense Int32 or undefined, and the input is finite past them.
LSTMResult lstm_layer(const Tensor& input, std::span<const LSTMWeights> weights, const LSTMState& initial,
                      const Tensor& lengths, bool batch_first, DType dtype);

}  // namespace halftone::detail
