// The FP8 convolutions whose epilogues' tensors are all FP8.
#include "layers/conv/own/hopper/fp8_conv.cuh"

namespace halftone::detail {

template void run_fp8_on_hopper<Codes::All>(const FusedConv<ChainStatistics>&, GpuStream);
template void run_fp8_on_hopper<Codes::All>(const FusedConv<ChainForward>&, GpuStream);
template void run_fp8_on_hopper<Codes::All>(const FusedConv<ChainGradientSums>&, GpuStream);

}  // namespace halftone::detail
