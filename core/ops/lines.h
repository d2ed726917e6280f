#pragma once

#include "core/kernels/lines.h"
#include "core/tensor/layout.h"

namespace halftone::detail {

inline int64_t length_along(const Shape& shape, int64_t dim) { return shape.empty() ? 1 : shape[dim]; }

/// Sets a kernel up to walk the lines along `dim`. The first operand gives the shape.
template <int kOperands>
void walk_lines(Lines<kOperands>& lines, int64_t dim, const std::vector<Tensor>& operands) {
  const Shape& shape = operands.front().shape();
  std::vector<Shape> strides;
  for (const Tensor& operand : operands) {
    lines.step[strides.size()] = shape.empty() ? 0 : operand.strides()[dim];
    strides.push_back(without(operand.strides(), dim));
  }
  lines.starts = make_strided<kOperands>(without(shape, dim), strides);
  lines.count = element_count(without(shape, dim));
  lines.length = length_along(shape, dim);
}

}  // namespace halftone::detail
