// Launching elementwise functions, without the tape.
#pragma once

#include <halftone/core/ops.h>

#include "core/kernels/functions.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

using Operands = std::vector<Operand>;

/// The operands are broadcast to `output`, which may be one of them. Computes in FP32 if any operand is floating, and
/// in Int64 otherwise.
void map_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands);
void map_into(std::string_view name, Transcendental function, const Tensor& output, const Operands& operands);
/// Computes in Int64 whatever the operands are.
void map_integers_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands);

/// For the operands' broadcast shape, with its dimensions ordered as in the first operand that has that shape.
Tensor new_broadcast(std::string_view name, DType dtype, const Operands& operands);

// These make the result. It is computed from the operands' masters where reads_masters() says so.
Tensor map(std::string_view name, Arithmetic function, DType dtype, const Operands& operands);
Tensor map(std::string_view name, Transcendental function, DType dtype, const Operands& operands);

/// `constant`, but within the finite range of `dtype` if it is a finite number or scalar.
Operand saturate(const Operand& constant, DType dtype);

/// PyTorch's type promotion.
DType common_dtype(const Operands& operands);

}  // namespace halftone::detail
