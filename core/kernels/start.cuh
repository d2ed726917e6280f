#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

struct KernelShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// Errors show in cudaGetLastError().
template <class... Arguments>
void start_kernel(void (*kernel)(Arguments...), const KernelShape& shape, GpuStream stream,
                  const Arguments&... arguments) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (shape.shared_bytes > kSharedBytesWithoutAsking) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes);
  }
  kernel<<<shape.blocks, shape.threads, shape.shared_bytes, stream>>>(arguments...);
}

}  // namespace halftone::detail
