// The host's view of element and row kernels. core/kernels/generic.cuh holds their GPU side.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// One thread that has a row to itself. A row kernel visits positions lane(), lane() + kSize, ... and combines the
/// team's partial results with reduce(), which gives every member the result.
struct SoloTeam {
  static constexpr int kSize = 1;
  HT_PORTABLE static int lane() { return 0; }
  template <class T, class Combine>
  HT_PORTABLE static T reduce(T value, Combine /*combine*/) {
    return value;
  }
};

struct Plus {
  template <class T>
  HT_PORTABLE T operator()(T a, T b) const {
    return a + b;
  }
};

/// Unlike fmaxf, keeps NaN.
struct Largest {
  template <class T>
  HT_PORTABLE T operator()(T a, T b) const {
    return a > b || is_nan(a) ? a : b;
  }
};

template <class Kernel>
void run_elements_on_gpu(const Kernel& kernel, GpuStream stream);

template <class Kernel>
void run_rows_on_gpu(const Kernel& kernel, GpuStream stream);

}  // namespace halftone::detail
