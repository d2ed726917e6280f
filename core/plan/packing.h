#pragma once

#include <cstdint>
#include <vector>

namespace halftone::detail {

/// A block of memory that is needed from one launch to another, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
};

struct Packing {
  std::vector<std::int64_t> offsets;  ///< Multiples of kStorageAlignment.
  std::int64_t bytes = 0;
};

/// Places the blocks so that none that are alive together overlap.
Packing pack(const std::vector<Lifetime>& blocks);

}  // namespace halftone::detail
