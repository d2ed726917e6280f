// How two threads are kept from changing what the other is using. Whatever reads or writes a tensor's bytes, or the
// state of a module, an optimizer or a loader, claims it for that long. A claim that conflicts with another thread's
// throws, so the user hears of the mistake and nothing races.
#pragma once

#include <list>
#include <string_view>
#include <vector>

#include "core/tensor/storage.h"

namespace halftone::detail {

/// A thread's own claims never conflict with each other. It must end on the thread that made it.
class Claim {
 public:
  struct Item {
    const void* object;
    Access access;
    const char* what;  ///< For the message, as in "this optimizer".
    Region region{0, INT64_MAX};
    bool takes_turns = false;  ///< A conflict waits for the other thread instead of throwing.

    bool operator<(const Item& other) const { return std::less()(object, other.object); }
  };
  static Item of(const Storage& storage, const Region& region, Access access) {
    return {&storage, access, "one of these tensors", region, storage.takes_turns};
  }

  /// In place of an op, for a helper that many calls use. An error then names the thread's oldest claim.
  static constexpr std::string_view kEnclosingCall{};
  /// Claims nothing, and only gives those errors their name.
  static Claim for_call(std::string_view op) { return {op, {}}; }

  /// Takes all the items or none. It is quickest if they are sorted. `op` must outlive the claim.
  Claim(std::string_view op, std::vector<Item> items);
  Claim(std::string_view op, const void* object, Access access, const char* what)
      : Claim(op, {{object, access, what}}) {}
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

 private:
  const Item* conflict_with(Claim& other);

  std::string_view op_;
  std::vector<Item> items_;
  bool is_sorted_ = false;
  std::list<Claim*>* held_ = nullptr;  ///< All of this thread's.
  std::list<Claim*>::iterator place_;
};

}  // namespace halftone::detail
