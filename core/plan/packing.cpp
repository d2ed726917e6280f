#include "core/plan/packing.h"

#include <algorithm>
#include <numeric>

#include "core/base/portable.h"
#include "core/tensor/storage.h"

namespace halftone::detail {
namespace {

int64_t padded(int64_t bytes) { return ceil_div(bytes, kStorageAlignment) * kStorageAlignment; }

/// Gives each block in turn the lowest place that is free for all of its life.
Packing first_fit(const std::vector<Lifetime>& blocks, const std::vector<std::size_t>& order) {
  Packing packing{std::vector<int64_t>(blocks.size()), 0};
  std::vector<std::size_t> by_offset;
  for (const std::size_t index : order) {
    const Lifetime& block = blocks[index];
    if (block.bytes == 0) continue;
    int64_t offset = 0;
    for (const std::size_t other : by_offset) {
      if (blocks[other].last < block.first || block.last < blocks[other].first) continue;
      if (offset + block.bytes <= packing.offsets[other]) break;
      offset = std::max(offset, packing.offsets[other] + padded(blocks[other].bytes));
    }
    packing.offsets[index] = offset;
    packing.bytes = std::max(packing.bytes, offset + padded(block.bytes));
    const auto is_above = [&](std::size_t other) { return packing.offsets[other] > offset; };
    by_offset.insert(std::find_if(by_offset.begin(), by_offset.end(), is_above), index);
  }
  return packing;
}

template <class Priority>
Packing pack_by(const std::vector<Lifetime>& blocks, const Priority& priority) {
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return priority(blocks[a]) > priority(blocks[b]); });
  return first_fit(blocks, order);
}

}  // namespace

Packing pack(const std::vector<Lifetime>& blocks) {
  // Neither order always wins. Longest-lived first stacks a training step's saved activations without gaps.
  Packing by_size = pack_by(blocks, [](const Lifetime& block) { return block.bytes; });
  Packing by_length = pack_by(blocks, [](const Lifetime& block) { return block.last - block.first; });
  return by_length.bytes < by_size.bytes ? std::move(by_length) : std::move(by_size);
}

}  // namespace halftone::detail
