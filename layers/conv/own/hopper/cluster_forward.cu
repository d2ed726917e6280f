// Apart from the data gradient, so that they compile side by side.
#include "layers/conv/own/hopper/cluster_conv.cuh"

namespace halftone::detail {

template void run_in_clusters(const FusedConv<ChainStatistics>&, GpuStream);
template void run_in_clusters(const FusedConv<ChainForward>&, GpuStream);

}  // namespace halftone::detail
