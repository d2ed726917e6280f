// Applies a function to up to three broadcast operands. One index covers a pack of the innermost dimension.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/strided.h"

namespace halftone::detail {

constexpr int kMaxOperands = 3;

/// Function has a type Value (float or int64_t) and an operator()(a, b, c) on packs that leaves its result in a.
template <class Function>
struct Elementwise {
  using Value = typename Function::Value;

  int64_t count = 0;
  int64_t packs_per_row = 0;
  Function function;
  Strided<1 + kMaxOperands> walk;  ///< The output, then the inputs.
  Output output;
  Input input[kMaxOperands];
  Value constant[kMaxOperands] = {};  ///< Stands in for an absent input.

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t row = walk.dims > 1 ? index / packs_per_row : 0;
    const int64_t column = (index - row * packs_per_row) * kPack;
    const auto width = static_cast<int>(lesser<int64_t>(kPack, walk.size[0] - column));
    const auto start = walk.offsets(row, 1);
    Value values[kMaxOperands][kPack];
    HT_UNROLL
    for (int operand = 0; operand < kMaxOperands; ++operand) {
      const int64_t stride = walk.stride[1 + operand][0];
      const int64_t offset = start.of[1 + operand] + column * stride;
      if (input[operand] && stride != 0) {
        input[operand].get_pack(offset, stride, width, values[operand]);
      } else {
        const Value same = input[operand] ? input[operand].template get<Value>(offset) : constant[operand];
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) values[operand][i] = same;
      }
    }
    function(values[0], values[1], values[2]);
    output.set_pack(start.of[0] + column * walk.stride[0][0], walk.stride[0][0], width, values[0]);
  }
};

}  // namespace halftone::detail
