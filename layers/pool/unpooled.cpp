#include "layers/pool/unpooled.h"

#include "layers/chain/walk.h"

namespace halftone::detail {

template <class Kernel, class Pass>
void UnpoolPass<Kernel, Pass>::cpu() const {
  visit_half(this->chain.dtype,
             [&]<class T>(T* /*type*/) { walk_on_cpu<PackedAccess<T>>(static_cast<const Kernel&>(*this)); });
}

template void UnpoolPass<Unpooled<ChainGradientSums, 1>, ChainGradientSums>::cpu() const;
template void UnpoolPass<Unpooled<ChainGradientSums, 2>, ChainGradientSums>::cpu() const;
template void UnpoolPass<Unpooled<ChainSourceGradient, 1>, ChainSourceGradient>::cpu() const;
template void UnpoolPass<Unpooled<ChainSourceGradient, 2>, ChainSourceGradient>::cpu() const;
template void UnpoolPass<UnpooledCells<ChainGradientSums, 2>, ChainGradientSums>::cpu() const;
template void UnpoolPass<UnpooledCells<ChainGradientSums, 3>, ChainGradientSums>::cpu() const;
template void UnpoolPass<UnpooledCells<ChainSourceGradient, 2>, ChainSourceGradient>::cpu() const;
template void UnpoolPass<UnpooledCells<ChainSourceGradient, 3>, ChainSourceGradient>::cpu() const;

}  // namespace halftone::detail
