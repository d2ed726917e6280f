// One epilogue to a file, so that they compile side by side.
#include "layers/conv/own/hopper/conv.cuh"

namespace halftone::detail {

template void run_on_hopper<false>(const FusedConv<ChainStatistics>&, GpuStream);

}  // namespace halftone::detail
