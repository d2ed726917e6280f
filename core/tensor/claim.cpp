#include "core/tensor/claim.h"

#include <algorithm>
#include <condition_variable>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

/// A program with one thread only adds to its own list and takes from it, however many items a claim has.
struct HeldClaims {
  std::mutex mutex;
  std::condition_variable released;
  std::map<const Context*, std::list<Claim*>> by_thread;
};

HeldClaims& held_claims() {
  static auto* const all = new HeldClaims;
  return *all;
}

}  // namespace

const Claim::Item* Claim::conflict_with(Claim& other) {
  for (Claim* claim : {this, &other}) {
    std::vector<Item>& items = claim->items_;
    if (!std::exchange(claim->is_sorted_, true) && !std::is_sorted(items.begin(), items.end())) {
      std::sort(items.begin(), items.end());
    }
  }
  const bool is_shorter = items_.size() < other.items_.size();
  const std::vector<Item>& longer = is_shorter ? other.items_ : items_;
  for (const Item& item : is_shorter ? items_ : other.items_) {
    for (auto [same, end] = std::equal_range(longer.begin(), longer.end(), item); same != end; ++same) {
      const bool writes = item.access == Access::Write || same->access == Access::Write;
      if (writes && item.region.overlaps(same->region)) return &item;
    }
  }
  return nullptr;
}

Claim::Claim(std::string_view op, std::vector<Item> items) : op_(op), items_(std::move(items)) {
  HeldClaims& all = held_claims();
  const Context* own = &Context::current();
  std::unique_lock lock(all.mutex);
  all.released.wait(lock, [&] {
    for (const auto& [thread, claims] : all.by_thread) {
      if (thread == own) continue;
      for (Claim* other : claims) {
        const Item* conflict = conflict_with(*other);
        if (conflict == nullptr) continue;
        if (conflict->takes_turns) return false;
        for (const Claim* outer : all.by_thread[own]) op = op.empty() ? outer->op_ : op;
        fail(op.empty() ? "Tensor" : op,
             "another thread is using {} at the same time, and one of the two changes it. Threads can share tensors "
             "that none of them writes, and models in eval mode. Give each thread its own of anything else",
             conflict->what);
      }
    }
    return true;
  });
  held_ = &all.by_thread[own];
  place_ = held_->insert(held_->end(), this);
}

Claim::~Claim() {
  HeldClaims& all = held_claims();
  const std::scoped_lock lock(all.mutex);
  held_->erase(place_);
  all.released.notify_all();
}

}  // namespace halftone::detail
