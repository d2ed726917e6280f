#include "layers/pool/halved.h"

#include "layers/chain/walk.h"

namespace halftone::detail {

template <class Pass>
void AfterHalving<Pass>::cpu() const {
  visit_gated_access(this->chain, [this](auto access) { walk_on_cpu<decltype(access)>(*this); });
}

template void AfterHalving<ChainStatistics>::cpu() const;
template void AfterHalving<ChainForward>::cpu() const;

void HalvingBackward::cpu() const {
  visit_gated_access(chain, [this](auto access) { walk_on_cpu<decltype(access)>(*this); });
}

}  // namespace halftone::detail
