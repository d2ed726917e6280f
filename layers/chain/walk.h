// Runs a pass of kernels.h by itself on the CPU. walk.cuh is the GPU's counterpart.
#pragma once

#include "core/base/parallel.h"
#include "layers/chain/kernels.h"

namespace halftone::detail {

/// A part is walked once for each pack of channels, so it should fit the CPU's cache.
inline int64_t rows_per_cpu_part(const ChainView& chain) { return greater(8192 / greater(chain.channels, kPack), 16); }

template <class Access, class Kernel>
void walk_part(const Kernel& shared, int part) {
  // A local copy, which the compiler knows that no store can change.
  const Kernel kernel = shared;
  const int64_t begin = part * rows_per_cpu_part(kernel.chain);
  const int64_t end = lesser(begin + rows_per_cpu_part(kernel.chain), kernel.chain.rows);
  for (int pack = 0; pack < kernel.chain.packs(); ++pack) {
    typename Kernel::template Worker<Access> worker(kernel, pack);
    worker.start(worker.leading_of(worker.lead(begin)));
    for (int64_t row = begin; row < end; ++row) worker.use(row, worker.leading_of(worker.lead(row)), worker.load(row));
    worker.finish();
    if (kernel.partials != nullptr) emit_partials(worker, part, static_cast<float>(end - begin));
  }
}

template <class Access, class Kernel>
void walk_on_cpu(const Kernel& kernel) {
  parallel_for(kernel.parts, 2, [&kernel](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) walk_part<Access>(kernel, static_cast<int>(part));
  });
}

}  // namespace halftone::detail
