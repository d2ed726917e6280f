// Static memory planning: gives each buffer of a captured step an offset in one arena.
#pragma once

#include <cstdint>
#include <vector>

namespace halftone::detail {

/// A block of memory that is live from launch `first` to launch `last`, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
};

struct Packing {
  std::vector<std::int64_t> offsets;  ///< For each block. Multiples of kStorageAlignment.
  std::int64_t bytes = 0;             ///< The size of the arena.
};

/// The first launch during which the most bytes are live. No block may start before launch -1.
std::int64_t peak_launch(const std::vector<Lifetime>& blocks);

/// Places the blocks so that no two overlap while both are live. It is a greedy first fit, in O(n log n) time.
Packing pack(const std::vector<Lifetime>& blocks);

}  // namespace halftone::detail
