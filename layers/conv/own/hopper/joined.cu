// The data gradient with JoinedOperands.
#include "layers/conv/own/hopper/conv.cuh"

namespace halftone::detail {
namespace {

template <class Access, bool kFp8>
__global__ void __launch_bounds__(hopper_conv_threads(Access::kCodes, kJoinedWidth), 1)
    hopper_joined([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap weights,
                  [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap pixels,
                  [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap gradient,
                  [[maybe_unused]] const HT_GRID_CONSTANT FusedConv<ChainGradientSums> kernel) {
#ifdef HT_HOPPER_KERNELS
  HopperConv<ChainGradientSums, Access, kJoinedWidth, true, kFp8>(kernel).run(weights, pixels, gradient);
#endif
}

}  // namespace

void run_joined_on_hopper(const FusedConv<ChainGradientSums>& kernel, GpuStream stream) {
  const ConvTiling& tiling = kernel.tiling;
  const bool is_fp8 = kernel.is_fp8();
  const auto map_part = [&](const InputRows& part, int channels) {
    Gather gather = tiling.gather;
    gather.channels = is_fp8 ? channels / 2 : channels;
    return map_pixels(is_fp8 ? in_pairs(part) : part, gather, tiling.boxes);
  };
  auto* function = kernel.problem.dtype == DType::BFloat16 ? hopper_joined<PackedAccess<BFloat16>, false>
                   : !is_fp8                               ? hopper_joined<PackedAccess<Float16>, false>
                   : kernel.epilogue.codes == Codes::All   ? hopper_joined<Fp8Access, true>
                                                           : hopper_joined<PackedAccess<Float16>, true>;
  start_kernel(function,
               {dim3(tiling.channel_tiles, tiling.parts), hopper_conv_threads(kernel.epilogue.codes, kJoinedWidth),
                kHopperSharedBytes},
               stream, map_weights(kernel.weight.data, tiling.out_channels, 1, tiling.gather.channels),
               map_part(kernel.activations.source, kernel.activations.channels),
               map_part(kernel.joined.gradient, kernel.joined.gradient_channels), kernel);
}

}  // namespace halftone::detail
