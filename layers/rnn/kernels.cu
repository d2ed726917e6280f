#include "core/kernels/generic.cuh"
#include "layers/rnn/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(ForwardStep);
HT_GPU_ELEMENT_KERNEL(BackwardStep);
HT_GPU_ROW_KERNEL(SumBiasGradients);
HT_GPU_ELEMENT_KERNEL(CheckLengths);
HT_GPU_ELEMENT_KERNEL(StackWeights);

}  // namespace halftone::detail
