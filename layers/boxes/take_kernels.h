// Picking whole entries out of lists [lists, length, width].
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/fault.h"

namespace halftone::detail {

/// One thread for each element of the result, [lists, taken, width].
struct Taking {
  int64_t count = 0;
  int64_t length = 0;
  int64_t taken = 0;
  int64_t width = 0;
  const int64_t* positions = nullptr;

  HT_PORTABLE int64_t source_of(int64_t index, int64_t position) const {
    return (index / width / taken * length + position) * width + index % width;
  }
};

struct TakeRows : Taking {
  float fill = 0;
  Input source;
  Output output;
  Fault fault;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t position = positions[index / width];
    if (position >= length) fault.raise(position, length);
    if (position < 0 || position >= length) return output.set(index, fill);
    const int64_t from = source_of(index, position);
    is_floating(source.dtype) ? output.set(index, source.get(from)) : output.set(index, source.get<int64_t>(from));
  }
};

/// Without atomics: the first position that picks an entry sums the gradients of all that do. The rest is pre-zeroed.
struct TakeRowsBackward : Taking {
  Input grad;
  Output source_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t own = index / width;
    const int64_t position = positions[own];
    if (position < 0 || position >= length) return;
    float sum = 0;
    for (int64_t other = own / taken * taken, end = other + taken; other < end; ++other) {
      if (positions[other] != position) continue;
      if (other < own) return;
      sum += grad.get(index + (other - own) * width);
    }
    source_grad.set(source_of(index, position), sum);
  }
};

}  // namespace halftone::detail
