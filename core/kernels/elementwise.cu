#include "core/kernels/functions.h"
#include "core/kernels/generic.cuh"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(Elementwise<ArithmeticFunction<float>>);
HT_GPU_ELEMENT_KERNEL(Elementwise<ArithmeticFunction<int64_t>>);
HT_GPU_ELEMENT_KERNEL(Elementwise<TranscendentalFunction>);

}  // namespace halftone::detail
