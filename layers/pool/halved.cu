#include "layers/chain/walk.cuh"
#include "layers/pool/halved.h"

namespace halftone::detail {

template <class Pass>
void AfterHalving<Pass>::gpu(GpuStream stream) const {
  visit_gated_access(this->chain, [&](auto access) { walk_on_gpu<decltype(access)>(*this, stream); });
}

template void AfterHalving<ChainStatistics>::gpu(GpuStream) const;
template void AfterHalving<ChainForward>::gpu(GpuStream) const;

void HalvingBackward::gpu(GpuStream stream) const {
  visit_gated_access(chain, [&](auto access) { walk_on_gpu<decltype(access)>(*this, stream); });
}

}  // namespace halftone::detail
