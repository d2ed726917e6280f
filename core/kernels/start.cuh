#pragma once

#include <map>
#include <mutex>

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
    // The limit belongs to the kernel, and another thread may be about to launch it with more, so it only rises.
    static std::mutex mutex;
    static std::map<void (*)(Arguments...), int> limits;
    const std::scoped_lock lock(mutex);
    limits[kernel] = greater(limits[kernel], shape.shared_bytes);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limits[kernel]);
  }
  kernel<<<shape.blocks, shape.threads, shape.shared_bytes, stream>>>(arguments...);
}

}  // namespace halftone::detail
