// The FP8 convolutions whose epilogues' tensors are all FP16.
#include "layers/conv/own/hopper/fp8_conv.cuh"

namespace halftone::detail {

template void run_fp8_on_hopper<Codes::None>(const FusedConv<ChainStatistics>&, GpuStream);
template void run_fp8_on_hopper<Codes::None>(const FusedConv<ChainForward>&, GpuStream);
template void run_fp8_on_hopper<Codes::None>(const FusedConv<ChainGradientSums>&, GpuStream);

}  // namespace halftone::detail
