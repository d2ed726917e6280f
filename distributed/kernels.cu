#include "core/kernels/generic.cuh"
#include "distributed/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(MarkProgress);
HT_GPU_ELEMENT_KERNEL(PostAgenda);
HT_GPU_ELEMENT_KERNEL(CompareAgendas);
HT_GPU_ELEMENT_KERNEL(PackTensors);
HT_GPU_ELEMENT_KERNEL(UnpackTensors);

}  // namespace halftone::detail
