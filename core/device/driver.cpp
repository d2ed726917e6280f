#include "core/device/driver.h"

#include <cuda_runtime_api.h>

#include "core/base/check.h"
#include "core/base/dependent_launch.h"
#include "core/device/gpu.h"

namespace halftone::detail {
namespace {

void check_driver(CUresult status, std::string_view what) {
  if (status == CUDA_SUCCESS) return;
  const char* name = "unknown";
  driver_function<decltype(cuGetErrorName)>("cuGetErrorName")(status, &name);
  fail(what, "CUDA error {}", name);
}

}  // namespace

void* driver_address(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kSinceVersion = 12000;
  cudaGetDriverEntryPointByVersion(name, &address, kSinceVersion, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  if (address == nullptr) fail("cuda", "the driver lacks {}", name);
  return address;
}

gpu::Kernel* gpu::load_kernel(const std::string& cubin, const char* name) {
  // This makes the device's context current on the thread.
  stream();
  CUfunction kernel = nullptr;
  between_captures([&] {
    CUmodule module = nullptr;
    check_driver(driver_function<decltype(cuModuleLoadData)>("cuModuleLoadData")(&module, cubin.data()), name);
    check_driver(driver_function<decltype(cuModuleGetFunction)>("cuModuleGetFunction")(&kernel, module, name), name);
  });
  return kernel;
}

void gpu::start(Kernel* kernel, int64_t blocks, int threads, void* parameter, GpuStream stream) {
  static auto* const launch_kernel = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  CUlaunchAttribute dependent{};
  dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  dependent.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{
      static_cast<unsigned>(blocks),   1, 1, static_cast<unsigned>(threads), 1, 1, 0, stream, &dependent,
      has_dependent_launch() ? 1U : 0U};
  check_driver(launch_kernel(&config, kernel, &parameter, nullptr), "launch");
}

}  // namespace halftone::detail
