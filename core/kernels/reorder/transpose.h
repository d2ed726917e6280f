#pragma once

#include "core/kernels/elements.h"

namespace halftone::detail {

/// Copies dense [batches, rows, columns] to dense [batches, columns, rows], with coalesced reads and writes. Both sides
/// have the same type, of 2 or 4 bytes.
struct Transpose {
  Input input;
  Output output;
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  void cpu() const;
  void gpu(GpuStream stream) const;
};

}  // namespace halftone::detail
