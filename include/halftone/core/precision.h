// The cast table's vocabulary. See AmpOptions::casts.
#pragma once

#include <halftone/core/dtype.h>

namespace halftone {

/// The families of ops whose precision can be chosen. Losses are always FP32; all other ops follow their inputs.
enum class Op : std::uint8_t {
  Conv,        ///< Half by default.
  Linear,      ///< Half.
  Matmul,      ///< Half.
  Recurrent,   ///< Half. An LSTM's cell state is FP32 whatever the rule.
  Norm,        ///< Input. Statistics are FP32 whatever the rule.
  Activation,  ///< Input.
  Pool,        ///< Input.
  Softmax,     ///< Float. Also log_softmax.
  Sum,         ///< Float. Also mean and var.
  Exp,         ///< Float inside a mixed-precision model, otherwise Input. Also log and pow.
};

/// The type that an op stores its result in. Arithmetic and accumulation are FP32 under every rule.
enum class Precision : std::uint8_t {
  Half,   ///< The model's half type.
  Float,  ///< FP32.
  Input,  ///< The type of the op's input.
};

// For an op of your own: the type to store its result in, at the level of the module that is running. Outside mixed
// precision, Half gives the input's type.
DType dtype_for(Precision rule, DType input);
/// Follows the model's cast table.
DType dtype_for(Op family, DType input);

}  // namespace halftone
