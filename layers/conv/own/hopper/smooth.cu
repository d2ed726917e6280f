// The kernels for a prologue or an epilogue with a smooth activation.
#include "layers/conv/own/hopper/conv.cuh"

namespace halftone::detail {

template void run_on_hopper<true>(const FusedConv<ChainStatistics>&, GpuStream);
template void run_on_hopper<true>(const FusedConv<ChainForward>&, GpuStream);
template void run_on_hopper<true>(const FusedConv<ChainGradientSums>&, GpuStream);

}  // namespace halftone::detail
