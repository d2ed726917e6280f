#include "core/kernels/generic.cuh"
#include "layers/conv/deform_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(SampleColumns);
HT_GPU_ROW_KERNEL(DeformationGradient);
HT_GPU_ELEMENT_KERNEL(CellKeys);
HT_GPU_ELEMENT_KERNEL(CellStarts);
HT_GPU_ELEMENT_KERNEL(GatherInputGradient);

}  // namespace halftone::detail
