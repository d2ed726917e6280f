#include "layers/conv/depthwise/machine.cuh"
#include "layers/conv/depthwise/weight_block.h"

namespace halftone::detail {

void DepthwiseWeightGradient::gpu(GpuStream stream) const {
  visit_half(problem.dtype, [&]<class T>(T* /*type*/) {
    tiling.strip_rows == kTallStripRows ? start_depthwise<DepthwiseWeightBlock<DepthwiseGpu, T, kTallStripRows>>(
                                              *this, {activations.source, output_grad}, stream)
                                        : start_depthwise<DepthwiseWeightBlock<DepthwiseGpu, T, kShortStripRows>>(
                                              *this, {activations.source, output_grad}, stream);
  });
}

}  // namespace halftone::detail
