#include "core/kernels/generic.cuh"
#include "optim/kernels.h"

namespace halftone::detail {

HT_GPU_ROW_KERNEL(SumSquares);
HT_GPU_ELEMENT_KERNEL(Decide);
HT_GPU_ELEMENT_KERNEL(CountUpdates);
HT_GPU_ELEMENT_KERNEL(Update);
HT_GPU_ELEMENT_KERNEL(Average);
HT_GPU_ELEMENT_KERNEL(Accumulate);

}  // namespace halftone::detail
