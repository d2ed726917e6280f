#pragma once

#include <cuda_runtime_api.h>

#include "core/base/check.h"

namespace halftone::detail::gpu {

inline void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Otherwise the next launch would report this error again.
  static_cast<void>(cudaGetLastError());
  fail(what, "CUDA error {}: {}", cudaGetErrorName(status), cudaGetErrorString(status));
}

}  // namespace halftone::detail::gpu
