#include "layers/chain/walk.cuh"
#include "layers/pool/unpooled.h"

namespace halftone::detail {

template <class Kernel, class Pass>
void UnpoolPass<Kernel, Pass>::gpu(GpuStream stream) const {
  visit_half(this->chain.dtype,
             [&]<class T>(T* /*type*/) { walk_on_gpu<PackedAccess<T>>(static_cast<const Kernel&>(*this), stream); });
}

template void UnpoolPass<Unpooled<ChainGradientSums, 1>, ChainGradientSums>::gpu(GpuStream) const;
template void UnpoolPass<Unpooled<ChainGradientSums, 2>, ChainGradientSums>::gpu(GpuStream) const;
template void UnpoolPass<Unpooled<ChainSourceGradient, 1>, ChainSourceGradient>::gpu(GpuStream) const;
template void UnpoolPass<Unpooled<ChainSourceGradient, 2>, ChainSourceGradient>::gpu(GpuStream) const;
template void UnpoolPass<UnpooledCells<ChainGradientSums, 2>, ChainGradientSums>::gpu(GpuStream) const;
template void UnpoolPass<UnpooledCells<ChainGradientSums, 3>, ChainGradientSums>::gpu(GpuStream) const;
template void UnpoolPass<UnpooledCells<ChainSourceGradient, 2>, ChainSourceGradient>::gpu(GpuStream) const;
template void UnpoolPass<UnpooledCells<ChainSourceGradient, 3>, ChainSourceGradient>::gpu(GpuStream) const;

}  // namespace halftone::detail
