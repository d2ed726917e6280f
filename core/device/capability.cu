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

}  // namespace halftone::detail
