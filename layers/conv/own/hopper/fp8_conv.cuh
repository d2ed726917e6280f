// The forward pass and the data gradient of conv.cuh, on FP8 operands. The epilogue's own tensors are either all FP8
// (Codes::All) or all FP16.
#pragma once

#include "layers/conv/own/hopper/conv.cuh"

namespace halftone::detail {

template <class Pass, Codes kCodes, int kWidth>
__global__ void __launch_bounds__(hopper_conv_threads(kCodes, kWidth), 1)
    hopper_fp8_conv([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap weights,
                    [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap pixels,
                    [[maybe_unused]] const HT_GRID_CONSTANT FusedConv<Pass> kernel) {
#ifdef HT_HOPPER_KERNELS
  using Access = std::conditional_t<kCodes == Codes::All, Fp8Access, PackedAccess<Float16>>;
  HopperConv<Pass, Access, kWidth, false, true>(kernel).run(weights, pixels, pixels);
#endif
}

template <Codes kCodes, class Pass>
void run_fp8_on_hopper(const FusedConv<Pass>& kernel, GpuStream stream) {
  const ConvTiling& tiling = kernel.tiling;
  auto* function = tiling.width == 192 ? hopper_fp8_conv<Pass, kCodes, 192> : hopper_fp8_conv<Pass, kCodes, 128>;
  if constexpr (std::is_same_v<Pass, ChainStatistics>) {
    if (tiling.width == 256) function = hopper_fp8_conv<Pass, kCodes, 256>;
  }
  start_kernel(
      function,
      {dim3(tiling.channel_tiles, tiling.parts), hopper_conv_threads(kCodes, tiling.width), kHopperSharedBytes}, stream,
      map_weights(kernel.weight.data, tiling.out_channels, tiling.gather.taps(), tiling.weight_channels()),
      map_pixels(in_pairs(kernel.activations.source), tiling.gather, tiling.boxes), kernel);
}

}  // namespace halftone::detail
