#include "layers/pool/unpooled.h"

#include "layers/chain/walk.h"

namespace halftone::detail {

template <class Pass, int kWindows>
void Unpooled<Pass, kWindows>::cpu() const {
  this->chain.dtype == DType::Float16 ? walk_on_cpu<PackedAccess<Float16>>(*this)
                                      : walk_on_cpu<PackedAccess<BFloat16>>(*this);
}

template void Unpooled<ChainGradientSums, 1>::cpu() const;
template void Unpooled<ChainGradientSums, 2>::cpu() const;
template void Unpooled<ChainSourceGradient, 1>::cpu() const;
template void Unpooled<ChainSourceGradient, 2>::cpu() const;

}  // namespace halftone::detail
