// The driver's functions that encode TMA's tensor maps. Only a CUDA build may include this.
#pragma once

#include <string_view>

#include "core/device/driver.h"

namespace halftone::detail {

void check_tensor_map(std::string_view op, CUresult status);

}  // namespace halftone::detail
