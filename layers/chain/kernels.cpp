#include "layers/chain/kernels.h"

#include "core/gpu.h"
#include "core/parallel.h"

namespace halftone::detail {
namespace {

/// A part is walked once for each pack of channels, so it should fit the CPU's cache.
int64_t rows_per_cpu_part(const ChainView& chain) { return greater(8192 / greater(chain.channels, kPack), 16); }

template <class Access, class Kernel>
void run_part(const Kernel& shared, int part) {
  // A local copy, which the compiler knows that no store can change.
  const Kernel kernel = shared;
  const int64_t begin = part * rows_per_cpu_part(kernel.chain);
  const int64_t end = lesser(begin + rows_per_cpu_part(kernel.chain), kernel.chain.rows);
  for (int pack = 0; pack < kernel.chain.packs(); ++pack) {
    typename Kernel::template Worker<Access> worker(kernel, pack, begin);
    for (int64_t row = begin; row < end; ++row) worker.use(row, worker.load(row));
    if (kernel.emits()) worker.emit(part, static_cast<float>(end - begin));
  }
}

}  // namespace

int chain_parts(const ChainView& chain, Device device) {
  if (chain.rows == 0 || chain.channels == 0) return 0;
  if (device == Device::CPU) return static_cast<int>(ceil_div(chain.rows, rows_per_cpu_part(chain)));
  // As many blocks as can run at once, unless that leaves a thread fewer than a few rows.
  constexpr int kFewestRowsPerThread = 8;
  const int columns = ceil_div(chain.packs(), kMostPacksPerBlock);
  const int lanes = kChainBlockThreads / ceil_div(chain.packs(), columns);
  const int resident = greater(gpu::properties().multiprocessors * kChainBlocksPerMultiprocessor / columns, 1);
  return static_cast<int>(lesser<int64_t>(resident, ceil_div<int64_t>(chain.rows, lanes * kFewestRowsPerThread)));
}

template <class Kernel>
void ChainPass<Kernel>::cpu() const {
  visit_access(chain, [this]<class Access>(Access /*access*/) {
    parallel_for(parts, 2, [this](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part)
        run_part<Access>(static_cast<const Kernel&>(*this), static_cast<int>(part));
    });
  });
}

template void ChainPass<ChainStatistics>::cpu() const;
template void ChainPass<ChainForward>::cpu() const;
template void ChainPass<ChainGradientSums>::cpu() const;
template void ChainPass<ChainSourceGradient>::cpu() const;

}  // namespace halftone::detail
