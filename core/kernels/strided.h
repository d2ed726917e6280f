#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

constexpr int kMaxDims = 8;

/// A walk over several tensors of one shape. Dimension 0 is the innermost.
template <int kOperands>
struct Strided {
  int dims = 1;
  int64_t size[kMaxDims] = {};
  int64_t stride[kOperands][kMaxDims] = {};

  struct Offsets {
    int64_t of[kOperands];
  };

  /// Where each operand keeps the element that is `index`-th over the dimensions from `first_dim` on.
  HT_PORTABLE Offsets offsets(int64_t index, int first_dim = 0) const {
    Offsets result{};
    for (int dim = first_dim; dim < dims; ++dim) {
      const int64_t outer = dim + 1 < dims ? index / size[dim] : 0;
      const int64_t position = index - outer * size[dim];
      HT_UNROLL
      for (int operand = 0; operand < kOperands; ++operand) result.of[operand] += position * stride[operand][dim];
      index = outer;
    }
    return result;
  }
};

}  // namespace halftone::detail
