#include "layers/chain/walk.cuh"
#include "layers/pool/unpooled.h"

namespace halftone::detail {

template <class Pass, int kWindows>
void Unpooled<Pass, kWindows>::gpu(GpuStream stream) const {
  visit_half(this->chain.dtype, [&]<class T>(T* /*type*/) { walk_on_gpu<PackedAccess<T>>(*this, stream); });
}

template void Unpooled<ChainGradientSums, 1>::gpu(GpuStream) const;
template void Unpooled<ChainGradientSums, 2>::gpu(GpuStream) const;
template void Unpooled<ChainSourceGradient, 1>::gpu(GpuStream) const;
template void Unpooled<ChainSourceGradient, 2>::gpu(GpuStream) const;

template <class Pass, int kSide>
void UnpooledCells<Pass, kSide>::gpu(GpuStream stream) const {
  visit_half(this->chain.dtype, [&]<class T>(T* /*type*/) { walk_on_gpu<PackedAccess<T>>(*this, stream); });
}

template void UnpooledCells<ChainGradientSums, 2>::gpu(GpuStream) const;
template void UnpooledCells<ChainGradientSums, 3>::gpu(GpuStream) const;
template void UnpooledCells<ChainSourceGradient, 2>::gpu(GpuStream) const;
template void UnpooledCells<ChainSourceGradient, 3>::gpu(GpuStream) const;

}  // namespace halftone::detail
