#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// Adds pixels to a confusion matrix. One call handles kStretch pixels and merges equal neighbours into one atomic,
/// because most pixels contend for a few cells. Integer sums do not depend on the order.
struct CountConfusion {
  static constexpr int kStretch = 32;

  int64_t count = 0;
  int64_t pixels = 0;
  int64_t classes = 0;
  const std::uint8_t* truth = nullptr;  ///< Values that are not classes are ignored.
  const int64_t* predicted = nullptr;
  int64_t* matrix = nullptr;  ///< A row for each true class.

  HT_PORTABLE void operator()(int64_t index) const {
    int64_t cell = 0;
    int64_t repeats = 0;
    const int64_t end = lesser((index + 1) * kStretch, pixels);
    for (int64_t pixel = index * kStretch; pixel < end; ++pixel) {
      if (truth[pixel] >= classes) continue;
      const int64_t next = truth[pixel] * classes + predicted[pixel];
      if (next != cell) {
        add(cell, repeats);
        cell = next;
        repeats = 0;
      }
      ++repeats;
    }
    add(cell, repeats);
  }

  HT_PORTABLE void add(int64_t cell, int64_t amount) const {
    if (amount == 0) return;
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(matrix + cell), static_cast<unsigned long long>(amount));
#else
    __atomic_fetch_add(matrix + cell, amount, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace halftone::detail
