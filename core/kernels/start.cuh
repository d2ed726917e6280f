// Starting a kernel. On Hopper its blocks take their places while the kernel before it drains, which hides most of
// the gap between the two. Every kernel started here must therefore call wait_for_earlier_kernels() before it touches
// global memory.
#pragma once

#include "core/kernels/portable.h"

namespace halftone::detail {

struct KernelShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// Errors show in cudaGetLastError().
void start_kernel_at(const void* kernel, const KernelShape& shape, void** arguments, GpuStream stream);

template <class... Arguments>
void start_kernel(void (*kernel)(Arguments...), const KernelShape& shape, GpuStream stream,
                  const Arguments&... arguments) {
  void* addresses[] = {const_cast<Arguments*>(&arguments)...};
  start_kernel_at(reinterpret_cast<const void*>(kernel), shape, addresses, stream);
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace halftone::detail
