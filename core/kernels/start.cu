#include <cstdlib>

#include "core/kernels/start.cuh"

namespace halftone::detail {
namespace {

__global__ void probe() {}

}  // namespace

int compiled_capability() {
  static const int capability = [] {
    cudaFuncAttributes attributes{};
    return cudaFuncGetAttributes(&attributes, probe) == cudaSuccess ? attributes.ptxVersion : 0;
  }();
  return capability;
}

void start_kernel_at(const void* kernel, const KernelShape& shape, void** arguments, GpuStream stream) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (shape.shared_bytes > kSharedBytesWithoutAsking) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes);
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  static const bool off = std::getenv("HT_NO_PDL") != nullptr;
  const cudaLaunchConfig_t config{shape.blocks,
                                  dim3(shape.threads),
                                  static_cast<std::size_t>(shape.shared_bytes),
                                  stream,
                                  &early,
                                  compiled_capability() >= 90 && !off ? 1U : 0U};
  cudaLaunchKernelExC(&config, kernel, arguments);
}

}  // namespace halftone::detail
