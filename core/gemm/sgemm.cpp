// The one file that includes Eigen, which is slow to compile.
#include "core/gemm/sgemm.h"

#include <Eigen/Core>

namespace halftone::detail {
namespace {

template <int kOrder>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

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
  with_map(a, m, k,
           [&](const auto& left) { with_map(b, k, n, [&](const auto& right) { result.noalias() += left * right; }); });
}

}  // namespace halftone::detail
