#include "core/kernels/generic.cuh"
#include "layers/rnn/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(ForwardStep<float>);
HT_GPU_ELEMENT_KERNEL(ForwardStep<Float16>);
HT_GPU_ELEMENT_KERNEL(ForwardStep<BFloat16>);
HT_GPU_ELEMENT_KERNEL(BackwardStep<float>);
HT_GPU_ELEMENT_KERNEL(BackwardStep<Float16>);
HT_GPU_ELEMENT_KERNEL(BackwardStep<BFloat16>);
HT_GPU_ROW_KERNEL(SumBiasGradients);
HT_GPU_ELEMENT_KERNEL(CheckLengths);
HT_GPU_ELEMENT_KERNEL(StackWeights);

}  // namespace halftone::detail
