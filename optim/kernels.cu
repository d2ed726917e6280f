#include "core/kernels/generic.cuh"
#include "optim/muon_kernels.h"

namespace halftone::detail {

HT_GPU_ROW_KERNEL(SumSquares);
HT_GPU_ELEMENT_KERNEL(Decide);
HT_GPU_ELEMENT_KERNEL(CountUpdates);
HT_GPU_ELEMENT_KERNEL(Update);
HT_GPU_ELEMENT_KERNEL(Average);
HT_GPU_ELEMENT_KERNEL(Accumulate);
HT_GPU_ROW_KERNEL(AdvanceVelocity);
HT_GPU_ELEMENT_KERNEL(GatherDirections);
HT_GPU_ELEMENT_KERNEL(NewtonSchulzFactor);
HT_GPU_ELEMENT_KERNEL(ApplyDirections);

}  // namespace halftone::detail
