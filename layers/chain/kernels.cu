#include "layers/chain/walk.cuh"

namespace halftone::detail {

template <class Kernel, class Partial>
void ChainPass<Kernel, Partial>::gpu(GpuStream stream) const {
  const auto& kernel = static_cast<const Kernel&>(*this);
  visit_access_of(kernel, [&](auto access) { walk_on_gpu<decltype(access)>(kernel, stream); });
}

template void ChainPass<ChainStatistics, Moments>::gpu(GpuStream) const;
template void ChainPass<ChainForward, GradientSums>::gpu(GpuStream) const;
template void ChainPass<ChainGradientSums, GradientSums>::gpu(GpuStream) const;
template void ChainPass<ChainSourceGradient, GradientSums>::gpu(GpuStream) const;

}  // namespace halftone::detail
