// The GPU side of the generating, reducing and line kernels.
#include "core/kernels/generate.h"
#include "core/kernels/generic.cuh"
#include "core/kernels/lines.h"
#include "core/kernels/reduce.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(Iota);
HT_GPU_ELEMENT_KERNEL(AdvanceGenerator);
HT_GPU_ELEMENT_KERNEL(Sample);
HT_GPU_ROW_KERNEL(Reduce<float>);
HT_GPU_ROW_KERNEL(Reduce<int64_t>);
HT_GPU_ROW_KERNEL(Softmax);
HT_GPU_ROW_KERNEL(SoftmaxBackward);
HT_GPU_ROW_KERNEL(SelectTop<float>);
HT_GPU_ROW_KERNEL(SelectTop<int64_t>);
HT_GPU_ELEMENT_KERNEL(GatherElements);
HT_GPU_ELEMENT_KERNEL(Scatter<float>);
HT_GPU_ELEMENT_KERNEL(Scatter<int64_t>);
HT_GPU_ELEMENT_KERNEL(CheckPositions);
HT_GPU_ELEMENT_KERNEL(RunningSums<float>);
HT_GPU_ELEMENT_KERNEL(RunningSums<int64_t>);

}  // namespace halftone::detail
