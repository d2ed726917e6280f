#include "core/base/dtype.h"

#include "core/base/check.h"

namespace halftone {

const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "fp32";
    case DType::Float16: return "fp16";
    case DType::BFloat16: return "bf16";
    case DType::Int64: return "int64";
    case DType::Int32: return "int32";
    case DType::UInt8: return "uint8";
    case DType::Bool: return "bool";
  }
  return "unknown";
}

const char* name_of(Device device) { return device == Device::CUDA ? "cuda" : "cpu"; }

void detail::fail_to_dispatch(DType dtype) { fail("launch", "this kernel has no variant for {}", name_of(dtype)); }

}  // namespace halftone
