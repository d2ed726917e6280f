#include "layers/pool/unpooled.h"

#include "layers/chain/walk.h"

namespace halftone::detail {

template <class Pass, int kWindows>
void Unpooled<Pass, kWindows>::cpu() const {
  visit_half(this->chain.dtype, [&]<class T>(T* /*type*/) { walk_on_cpu<PackedAccess<T>>(*this); });
}

template void Unpooled<ChainGradientSums, 1>::cpu() const;
template void Unpooled<ChainGradientSums, 2>::cpu() const;
template void Unpooled<ChainSourceGradient, 1>::cpu() const;
template void Unpooled<ChainSourceGradient, 2>::cpu() const;

template <class Pass, int kSide>
void UnpooledCells<Pass, kSide>::cpu() const {
  visit_half(this->chain.dtype, [&]<class T>(T* /*type*/) { walk_on_cpu<PackedAccess<T>>(*this); });
}

template void UnpooledCells<ChainGradientSums, 2>::cpu() const;
template void UnpooledCells<ChainGradientSums, 3>::cpu() const;
template void UnpooledCells<ChainSourceGradient, 2>::cpu() const;
template void UnpooledCells<ChainSourceGradient, 3>::cpu() const;

}  // namespace halftone::detail
