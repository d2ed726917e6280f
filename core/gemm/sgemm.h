#pragma once

#include <cstdint>

namespace halftone::detail {

/// Row-major, or column-major if `transposed`. `pitch` is the distance between rows, or between columns.
struct MatrixView {
  const float* data = nullptr;
  std::int64_t pitch = 0;
  bool transposed = false;
};

/// c[m, n] = a[m, k] b[k, n], added to c if `accumulate`. c is row-major. Uses all threads, unless it is called from
/// within parallel_for.
void sgemm(std::int64_t m, std::int64_t n, std::int64_t k, const MatrixView& a, const MatrixView& b, float* c,
           std::int64_t c_pitch, bool accumulate);

}  // namespace halftone::detail
