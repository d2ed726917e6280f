#include <nvrtc.h>

#include <memory>

#include "core/base/check.h"
#include "core/fusion/cuda_source.h"
#include "core/fusion/kernel_cache.h"

namespace halftone::detail::fusion {

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

std::string compile(const std::string& source, int capability) {
  nvrtcProgram program = nullptr;
  const auto check = [&](nvrtcResult status) {
    if (status == NVRTC_SUCCESS) return;
    std::size_t size = 1;
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    fail("NVRTC", "{}: {:.1000}", nvrtcGetErrorString(status), log.c_str());
  };
  check(
      nvrtcCreateProgram(&program, (std::string(device_library()) + source).c_str(), "fused.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);

  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", capability);
  const char* options[] = {architecture.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "--disable-warnings"};
  check(nvrtcCompileProgram(program, std::ssize(options), options));
  std::size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace halftone::detail::fusion
