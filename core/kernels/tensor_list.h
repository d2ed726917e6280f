#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// Lets one launch cover many tensors: the kernel's indices run through the first entry's, then the second's, and so
/// on. The list travels in the kernel's arguments, which hold 4 KiB.
template <class Entry>
struct TensorList {
  static constexpr int kCapacity = 3584 / (sizeof(Entry) + sizeof(int64_t));

  int64_t count = 0;
  int size = 0;
  int64_t first_index[kCapacity] = {};
  Entry entries[kCapacity];

  bool is_full() const { return size == kCapacity; }
  Entry& append(int64_t indices) {
    first_index[size] = count;
    count += indices;
    return entries[size++];
  }

  /// The entry that owns `index`, which becomes an index within that entry.
  HT_PORTABLE const Entry& locate(int64_t& index) const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_index[middle] <= index) {
        low = middle;
      } else {
        high = middle;
      }
    }
    index -= first_index[low];
    return entries[low];
  }
};

}  // namespace halftone::detail
