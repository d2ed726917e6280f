#include "data/loading/sampler.h"

#include <algorithm>
#include <numeric>

#include "core/comm/collective.h"

namespace halftone::detail {
namespace {

// An epoch's Philox streams. Those of random ops count up from 0, so under one seed they never meet these.
constexpr std::uint64_t kOrderStreams = std::uint64_t{2} << 62;
constexpr std::uint64_t kAugmentationStreams = std::uint64_t{3} << 62;

/// Fisher-Yates. std::shuffle differs between standard libraries, and a resumed run must see the same order.
std::vector<int64_t> shuffled(int64_t count, const RandomState& random) {
  std::vector<int64_t> order = in_order(count);
  for (int64_t last = count - 1; last > 0; --last) {
    const RandomBits bits = random.bits(last);
    const std::uint64_t draw = std::uint64_t{bits.word[0]} << 32 | bits.word[1];
    std::swap(order[last], order[draw % (last + 1)]);
  }
  return order;
}

}  // namespace

std::vector<int64_t> in_order(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int64_t Sampler::batches() const {
  return size_ / options_.batch_size + (!options_.drop_last && size_ % options_.batch_size != 0 ? 1 : 0);
}

Sampler::Range Sampler::whole_batch(int64_t index) const {
  const int64_t first = index * options_.batch_size;
  return {first, std::min(options_.batch_size, size_ - first)};
}

Sampler::Range Sampler::own_part(int64_t index) const {
  const Range whole = whole_batch(index);
  if (!options_.sharded.value_or(options_.shuffle)) return whole;
  const auto [begin, end] = share_of(whole.count);
  return {whole.first + begin, end - begin};
}

const std::vector<int64_t>& Sampler::order(int64_t epoch) {
  const int64_t key = options_.shuffle ? epoch : 0;
  if (!orders_.contains(key)) {
    std::erase_if(orders_, [key](const auto& kept) { return std::abs(kept.first - key) > 1; });
    orders_[key] = options_.shuffle ? shuffled(size_, {options_.seed, kOrderStreams + epoch}) : in_order(size_);
  }
  return orders_.at(key);
}

std::vector<int64_t> Sampler::samples(int64_t epoch, int64_t index) {
  const auto [first, count] = own_part(index);
  const auto begin = order(epoch).begin() + first;
  return {begin, begin + count};
}

RandomState augmentation_state(std::uint64_t seed, int64_t epoch) { return {seed, kAugmentationStreams + epoch}; }

}  // namespace halftone::detail
