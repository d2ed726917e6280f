// The two simple kinds of kernel: structs of arguments whose code runs on the CPU, and on the GPU through generic.cuh.
// An element kernel's operator()(index) is called for each index below `count`, one to a thread. A row kernel's
// row(index, team) is called by a team of threads: a warp if `length` is long enough, and otherwise one thread. If the
// kernel sets kHasLongRows, a row of thousands gets a whole block.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// A team of one thread. A row kernel visits positions lane(), lane() + kSize, ... and combines the team's partial
/// results with reduce(), which gives every member the result.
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
