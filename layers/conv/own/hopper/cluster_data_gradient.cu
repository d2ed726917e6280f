// Apart from the forward pass, so that they compile side by side.
#include "layers/conv/own/hopper/cluster_conv.cuh"

namespace halftone::detail {

template void run_in_clusters(const FusedConv<ChainGradientSums>&, GpuStream);

}  // namespace halftone::detail
