#include "core/plan/packing.h"

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <numeric>
#include <span>

#include "core/base/portable.h"
#include "core/tensor/storage.h"

namespace halftone::detail {
namespace {

// Where blocks of different lifetimes alternate in memory, as a long loop's outputs and saved activations do, a search
// from offset 0 steps over each of them. So searches share a budget of steps. One that exhausts it skips to the highest
// few extents, where it can still reuse a recent temporary's place. Plans of a few thousand blocks stay within it.
constexpr int64_t kInitialSteps = 1 << 20;
constexpr int64_t kStepsPerBlock = 32;
constexpr std::size_t kTopExtents = 8;

/// The addresses [begin, end).
struct Extent {
  int64_t begin;
  int64_t end;
};

/// Sorted, and with a gap between any two.
using Extents = std::pmr::vector<Extent>;

/// Merges `added` with the extents that it touches. Returns false if the list covered it already.
bool add_extent(Extents& extents, Extent added) {
  const auto first = std::ranges::lower_bound(extents, added.begin, {}, &Extent::end);
  const auto last = std::ranges::upper_bound(first, extents.end(), added.end, {}, &Extent::begin);
  if (first == last) {
    extents.insert(first, added);
    return true;
  }
  if (first->begin <= added.begin && added.end <= first->end) return false;
  *first = {std::min(first->begin, added.begin), std::max(last[-1].end, added.end)};
  extents.erase(first + 1, last);
  return true;
}

/// The addresses that are taken at each launch, as a segment tree over time. A new block must avoid the blocks that
/// are live at its first launch and those that start during its life. Each group is the union of O(log n) lists of
/// extents, and since neighbours merge, a stack of thousands of saved activations is one extent in each.
class Occupancy {
 public:
  Occupancy(int64_t first, int64_t last)
      : leaves_(std::bit_ceil<std::size_t>(last - first + 1)),
        first_(first),
        spanning_(2 * leaves_, &memory_),
        starting_(2 * leaves_, &memory_) {}

  /// Takes the lowest `bytes` that are free for all of `life`, or a higher gap if that one is too costly to find.
  int64_t allocate(const Lifetime& life, int64_t bytes) {
    lists_.clear();
    const auto avoid = [&](const Extents& extents) {
      if (!extents.empty()) lists_.emplace_back(extents);
    };
    for (std::size_t node = leaf(life.first); node > 0; node /= 2) avoid(spanning_[node]);
    for_each_node(life, [&](std::size_t node) { avoid(starting_[node]); });
    const int64_t offset = find_gap(bytes);

    const Extent taken{offset, offset + bytes};
    for_each_node(life, [&](std::size_t node) { add_extent(spanning_[node], taken); });
    for (std::size_t node = leaf(life.first); node > 0 && add_extent(starting_[node], taken);) node /= 2;
    return offset;
  }

 private:
  std::size_t leaf(int64_t launch) const { return leaves_ + (launch - first_); }

  /// Visits the fewest nodes whose launches make up `life`.
  template <class Visit>
  void for_each_node(const Lifetime& life, const Visit& visit) {
    for (std::size_t begin = leaf(life.first), end = leaf(life.last) + 1; begin < end; begin /= 2, end /= 2) {
      if (begin % 2 == 1) visit(begin++);
      if (end % 2 == 1) visit(--end);
    }
  }

  /// Steps over whichever extents are in the way, until none is.
  int64_t find_gap(int64_t bytes) {
    steps_left_ = std::max<int64_t>(steps_left_, 0) + kStepsPerBlock;
    int64_t offset = 0;
    for (int64_t tried = -1; offset != tried;) {
      tried = offset;
      for (std::span<const Extent>& list : lists_) {
        if (steps_left_ < 0 && list.size() > kTopExtents) offset = std::max(offset, list.last(kTopExtents)[0].begin);
        if (list.empty() || offset + bytes <= list.front().begin) continue;
        list = {std::ranges::upper_bound(list, offset, {}, &Extent::end), list.end()};
        if (list.empty() || offset + bytes <= list.front().begin) continue;
        offset = list.front().end;
        list = list.subspan(1);
        --steps_left_;
      }
    }
    return offset;
  }

  std::size_t leaves_;
  int64_t first_;
  std::pmr::monotonic_buffer_resource memory_;  ///< Most lists have one extent, and malloc would dominate.
  // By node. The root is 1, and node i has the children 2i and 2i + 1.
  std::pmr::vector<Extents> spanning_;  ///< Of the blocks that are live at all its launches, but not all its parent's.
  std::pmr::vector<Extents> starting_;  ///< Of the blocks that start at one of its launches.
  std::vector<std::span<const Extent>> lists_;  ///< What the block being placed must avoid.
  int64_t steps_left_ = kInitialSteps;
};

/// Places the blocks in order of falling `priority`.
template <class Priority>
Packing first_fit(const std::vector<Lifetime>& blocks, const Priority& priority) {
  std::vector<std::size_t> order;
  int64_t first = 0;
  int64_t last = 0;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    if (blocks[index].bytes == 0 || blocks[index].first > blocks[index].last) continue;
    order.push_back(index);
    first = std::min(first, blocks[index].first);
    last = std::max(last, blocks[index].last);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return priority(blocks[a]) > priority(blocks[b]); });
  Packing packing{std::vector<int64_t>(blocks.size()), 0};
  Occupancy occupancy(first, last);
  for (const std::size_t index : order) {
    const int64_t bytes = ceil_div(blocks[index].bytes, kStorageAlignment) * kStorageAlignment;
    packing.offsets[index] = occupancy.allocate(blocks[index], bytes);
    packing.bytes = std::max(packing.bytes, packing.offsets[index] + bytes);
  }
  return packing;
}

}  // namespace

int64_t peak_launch(const std::vector<Lifetime>& blocks) {
  std::vector<int64_t> live(1);  // Shifted by one, since inputs start at -1.
  for (const auto& [bytes, first, last] : blocks) {
    if (first > last) continue;
    live.resize(std::max(std::ssize(live), last + 3));
    live[first + 1] += bytes;
    live[last + 2] -= bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max_element(live) - live.begin() - 1;
}

Packing pack(const std::vector<Lifetime>& blocks) {
  // No order always wins. The last one stacks what is live at the peak without gaps, with the first to be freed on top.
  const auto peak_first = [peak = peak_launch(blocks)](const Lifetime& block) {
    const bool is_live = block.first <= peak && peak <= block.last;
    return std::pair(is_live, is_live ? block.last : block.bytes);
  };
  return std::ranges::min({first_fit(blocks, [](const Lifetime& block) { return block.bytes; }),
                           first_fit(blocks, [](const Lifetime& block) { return block.last - block.first; }),
                           first_fit(blocks, peak_first)},
                          {}, &Packing::bytes);
}

}  // namespace halftone::detail
