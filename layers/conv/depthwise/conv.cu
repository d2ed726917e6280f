#include "layers/conv/depthwise/conv_block.h"
#include "layers/conv/depthwise/machine.cuh"

namespace halftone::detail {

template <class Pass>
void DepthwiseConv<Pass>::gpu(GpuStream stream) const {
  const OutputRows stored = stored_tensor(*this);
  const SideInputs sides = side_inputs_of(epilogue);
  const std::array<InputRows, kBoxMaps> tensors{activations.source, InputRows{stored.input(), stored.pitch},
                                                sides.of[0], sides.of[1]};
  visit_half(problem.dtype, [&]<class T>(T* /*type*/) {
    tiling.strip_rows == kTallStripRows
        ? start_depthwise<DepthwiseConvBlock<DepthwiseGpu, T, Pass, kTallStripRows>>(*this, tensors, stream)
        : start_depthwise<DepthwiseConvBlock<DepthwiseGpu, T, Pass, kShortStripRows>>(*this, tensors, stream);
  });
}

template void DepthwiseConv<ChainStatistics>::gpu(GpuStream) const;
template void DepthwiseConv<ChainForward>::gpu(GpuStream) const;
template void DepthwiseConv<ChainGradientSums>::gpu(GpuStream) const;

}  // namespace halftone::detail
