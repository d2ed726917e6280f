#include "core/device/tensor_map.h"

#include <cuda_runtime_api.h>

#include "core/base/check.h"

namespace halftone::detail {

void* driver_address(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kSinceVersion = 12000;
  cudaGetDriverEntryPointByVersion(name, &address, kSinceVersion, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  if (address == nullptr) fail("CUDA", "the driver lacks {}", name);
  return address;
}

void check_tensor_map(std::string_view op, CUresult status) {
  if (status != CUDA_SUCCESS) fail(op, "the driver refused a tensor map, with error {}", static_cast<int>(status));
}

}  // namespace halftone::detail
