// The CUDA driver's own functions. Only a CUDA build may include this.
#pragma once

#include <cuda.h>

namespace halftone::detail {

/// Looked up, because linking the driver would keep the program from starting where there is none.
void* driver_address(const char* name);

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(driver_address(name));
}

}  // namespace halftone::detail
