#include "core/kernels/generic.cuh"
#include "layers/loss/resized_kernels.h"
#include "layers/resize/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(Resize);
HT_GPU_ELEMENT_KERNEL(ResizeBackward);
HT_GPU_ELEMENT_KERNEL(ResizedLossForward);
HT_GPU_ELEMENT_KERNEL(ResizedLossBackward);

}  // namespace halftone::detail
