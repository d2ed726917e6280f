#include <halftone/core/dtype.h>

namespace halftone {

const char* name_of(DType dtype) {
  constexpr const char* kNames[] = {"fp32", "fp16", "bf16", "int64", "int32", "uint8", "bool"};
  return kNames[static_cast<int>(dtype)];
}

const char* name_of(Device device) { return device == Device::CUDA ? "cuda" : "cpu"; }

}  // namespace halftone
