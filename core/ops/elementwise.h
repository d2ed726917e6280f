// Launching elementwise functions, without the tape.
#pragma once

#include <halftone/core/ops.h>

#include "core/kernels/functions.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

using Operands = std::vector<Operand>;

/// The operands are broadcast to `output`, which may be one of them.
template <class Function>
void run_elementwise(std::string_view name, const Function& function, const Tensor& output, const Operands& operands) {
  using Value = typename Function::Value;
  Launch<Elementwise<Function>> launch(name);
  std::vector<Shape> strides{output.strides()};
  launch.write(launch->output, output);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const OperandContents& operand = contents_of(operands[index]);
    if (operand.is_number) {
      // 2^63 does not fit an int64, and stands for its largest value.
      constexpr double kLimit = std::is_same_v<Value, float> ? INFINITY : 0x1p63 - 1024;
      launch->constant[index] = operand.is_integer
                                    ? static_cast<Value>(operand.integer)
                                    : static_cast<Value>(greater(lesser(operand.number, kLimit), -kLimit));
      strides.emplace_back(output.dim(), 0);
    } else {
      strides.push_back(broadcast_strides(name, operand.tensor, output.shape()));
      launch.read(launch->input[index], operand.tensor);
    }
  }
  launch->function = function;
  launch->walk = make_strided<1 + kMaxOperands>(output.shape(), strides);
  launch->packs_per_row = ceil_div<int64_t>(launch->walk.size[0], kPack);
  launch->count = output.numel() == 0 ? 0 : output.numel() / launch->walk.size[0] * launch->packs_per_row;
  launch.run();
}

/// Computes in FP32 if any operand is floating, and in Int64 otherwise.
void map_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands);
void map_into(std::string_view name, Transcendental function, const Tensor& output, const Operands& operands);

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
