#include "core/gemm/gemm.h"

#include "core/base/parallel.h"
#include "core/gemm/sgemm.h"
#include "core/kernels/float_buffer.h"

namespace halftone::detail {
namespace {

int64_t span_of(const MatrixLayout& layout, int64_t rows, int64_t columns) {
  return layout.transposed ? (columns - 1) * layout.pitch + rows : (rows - 1) * layout.pitch + columns;
}

}  // namespace

void Gemm::cpu() const {
  const GemmProblem& p = problem;
  parallel_for(p.batches, 1, [&](int64_t begin, int64_t end) {
    for (int64_t batch = begin; batch < end; ++batch) {
      const FloatReader left(a, batch * p.a.batch_stride, span_of(p.a, p.m, p.k));
      const FloatReader right(b, batch * p.b.batch_stride, span_of(p.b, p.k, p.n));
      FloatWriter result(c, batch * p.m * p.n, p.m * p.n);
      sgemm(p.m, p.n, p.k, {left.data(), p.a.pitch, p.a.transposed}, {right.data(), p.b.pitch, p.b.transposed},
            result.data(), p.n, false);
    }
  });
}

}  // namespace halftone::detail
