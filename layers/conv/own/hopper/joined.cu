// The data gradient with JoinedOperands.
#include "layers/conv/own/hopper/conv.cuh"

namespace halftone::detail {
namespace {

template <class T>
__global__ void __launch_bounds__(kHopperConvThreads, 1)
    hopper_joined([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap weights,
                  [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap pixels,
                  [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap gradient,
                  [[maybe_unused]] const HT_GRID_CONSTANT FusedConv<ChainGradientSums> kernel) {
#ifdef HT_HOPPER_KERNELS
  HopperConv<ChainGradientSums, T, kJoinedWidth, false, true>(kernel).run(weights, pixels, gradient);
#endif
}

}  // namespace

void run_joined_on_hopper(const FusedConv<ChainGradientSums>& kernel, GpuStream stream) {
  const ConvTiling& tiling = kernel.tiling;
  const auto map_part = [&](const InputRows& part, int channels) {
    Gather gather = tiling.gather;
    gather.channels = channels;
    return map_pixels(part, gather, tiling.boxes);
  };
  visit_half(kernel.problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(hopper_joined<T>, {dim3(tiling.channel_tiles, tiling.parts), kHopperConvThreads, kHopperSharedBytes},
                 stream, map_weights(kernel.weight.data, tiling.out_channels, 1, tiling.gather.channels),
                 map_part(kernel.activations.source, kernel.activations.channels),
                 map_part(kernel.joined.gradient, kernel.joined.gradient_channels), kernel);
  });
}

}  // namespace halftone::detail
