#include "layers/chain/kernels.h"

#include "core/device/card.h"
#include "layers/chain/walk.h"

namespace halftone::detail {

int chain_parts(const ChainView& chain, Device device, int loads_per_row) {
  if (chain.rows == 0 || chain.channels == 0) return 0;
  const Card* card = target_card(device);
  if (card == nullptr) return static_cast<int>(ceil_div(chain.rows, rows_per_cpu_part(chain)));
  // As many blocks as can run at once, as long as a thread keeps the rows that it has in flight for a half type.
  const int fewest_rows_per_thread = chain.is_fusable() ? rows_in_flight(2 * kPack, lesser(loads_per_row, 2)) : 1;
  const int columns = ceil_div(chain.packs(), kMostPacksPerBlock);
  const int thread_rows = kChainBlockThreads / ceil_div(chain.packs(), columns);
  const int resident = greater(card->multiprocessors * kChainBlocksPerMultiprocessor / columns, 1);
  return static_cast<int>(
      lesser<int64_t>(resident, ceil_div<int64_t>(chain.rows, thread_rows * fewest_rows_per_thread)));
}

template <class Kernel, class Partial>
void ChainPass<Kernel, Partial>::cpu() const {
  const auto& kernel = static_cast<const Kernel&>(*this);
  visit_access_of(kernel, [&](auto access) { walk_on_cpu<decltype(access)>(kernel); });
}

template void ChainPass<ChainStatistics, Moments>::cpu() const;
template void ChainPass<ChainForward, GradientSums>::cpu() const;
template void ChainPass<ChainGradientSums, GradientSums>::cpu() const;
template void ChainPass<ChainSourceGradient, GradientSums>::cpu() const;

}  // namespace halftone::detail
