#include "core/device/tensor_map.h"

#include "core/base/check.h"

namespace halftone::detail {

void check_tensor_map(std::string_view op, CUresult status) {
  if (status != CUDA_SUCCESS) fail(op, "the driver refused a tensor map, with error {}", static_cast<int>(status));
}

}  // namespace halftone::detail
