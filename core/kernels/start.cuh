// Starting a kernel. From sm_90 on, a short one (see starts_early() in launch.cpp) gets a programmatic dependent
// launch: its blocks may take their places while the kernel before it in the stream still runs, which hides most of the
// gap between the two. So every thread of a kernel that is started here must call await_earlier_kernels() before it
// touches global memory or returns.
#pragma once

#include <map>
#include <mutex>

#include "core/base/dependent_launch.h"
#include "core/base/portable.h"

namespace halftone::detail {

/// Waits until the stream's earlier kernels have finished, and lets the next one start and wait likewise. Loads through
/// __ldg or a __restrict__ pointer may be moved above it by the compiler, so these kernels have none.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}

struct KernelShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster_blocks = 1;  ///< Along x. More than 1 needs sm_90.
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
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), static_cast<std::size_t>(shape.shared_bytes),
                            stream,       attributes,          0};
  if (has_dependent_launch()) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster_blocks > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {shape.cluster_blocks, 1, 1};
  }
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace halftone::detail
