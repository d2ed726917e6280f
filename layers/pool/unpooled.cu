#include "layers/chain/walk.cuh"
#include "layers/pool/unpooled.h"

namespace halftone::detail {

template <class Pass, int kWindows>
void Unpooled<Pass, kWindows>::gpu(GpuStream stream) const {
  this->chain.dtype == DType::Float16 ? walk_on_gpu<PackedAccess<Float16>>(*this, stream)
                                      : walk_on_gpu<PackedAccess<BFloat16>>(*this, stream);
}

template void Unpooled<ChainGradientSums, 1>::gpu(GpuStream) const;
template void Unpooled<ChainGradientSums, 2>::gpu(GpuStream) const;
template void Unpooled<ChainSourceGradient, 1>::gpu(GpuStream) const;
template void Unpooled<ChainSourceGradient, 2>::gpu(GpuStream) const;

}  // namespace halftone::detail
