#pragma once

#include <halftone/core/dtype.h>

namespace halftone::detail {

/// FLOP/s of a large GEMM on the GPU, under the present TF32 setting. It is measured once for each type.
double gemm_rate(DType dtype);

}  // namespace halftone::detail
