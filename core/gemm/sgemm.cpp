// The one file that includes Eigen's matrices, which are slow to compile.
#include "core/gemm/sgemm.h"

// Eigen would share a product among OpenMP threads, which wait for each other by spinning.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "core/base/parallel.h"
#include "core/base/portable.h"

namespace halftone::detail {
namespace {

template <int kOrder>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

MatrixView part_of(MatrixView view, std::int64_t row, std::int64_t column) {
  view.data += view.transposed ? column * view.pitch + row : row * view.pitch + column;
  return view;
}

template <class Use>
void with_map(const MatrixView& view, Eigen::Index rows, Eigen::Index columns, const Use& use) {
  const Eigen::OuterStride<> pitch(view.pitch);
  if (view.transposed) {
    use(Eigen::Map<const Matrix<Eigen::ColMajor>, 0, Eigen::OuterStride<>>(view.data, rows, columns, pitch));
  } else {
    use(Eigen::Map<const Matrix<Eigen::RowMajor>, 0, Eigen::OuterStride<>>(view.data, rows, columns, pitch));
  }
}

}  // namespace

void sgemm(std::int64_t m, std::int64_t n, std::int64_t k, const MatrixView& a, const MatrixView& b, float* c,
           std::int64_t c_pitch, bool accumulate) {
  Eigen::Map<Matrix<Eigen::RowMajor>, 0, Eigen::OuterStride<>> result(c, m, n, Eigen::OuterStride<>(c_pitch));
  if (!accumulate) result.setZero();
  // The threads share bands of the longer side. Their width does not depend on the number of threads, so neither does
  // the order of any sum.
  constexpr std::int64_t kBand = 192;
  const bool splits_rows = m >= n;
  const std::int64_t length = greater(m, n);
  parallel_for(ceil_div(length, kBand), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * kBand; first < lesser(end * kBand, length); first += kBand) {
      const std::int64_t row = splits_rows ? first : 0;
      const std::int64_t column = splits_rows ? 0 : first;
      const std::int64_t rows = splits_rows ? lesser(kBand, m - first) : m;
      const std::int64_t columns = splits_rows ? n : lesser(kBand, n - first);
      with_map(part_of(a, row, 0), rows, k, [&](const auto& left) {
        with_map(part_of(b, 0, column), k, columns,
                 [&](const auto& right) { result.block(row, column, rows, columns).noalias() += left * right; });
      });
    }
  });
}

}  // namespace halftone::detail
