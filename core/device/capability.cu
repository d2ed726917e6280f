#include "core/base/dependent_launch.h"
#include "core/base/portable.h"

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

bool has_dependent_launch() {
  static const bool has = [] {
    // Graphs have had programmatic edges since CUDA 12.3.
    constexpr int kFirstVersion = 12030;
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return compiled_capability() >= 90 && lesser(driver, CUDART_VERSION) >= kFirstVersion;
  }();
  return has && wants_dependent_launch();
}

}  // namespace halftone::detail
