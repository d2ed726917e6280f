#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <typeindex>
#include <vector>

namespace halftone::detail {

/// What higher layers know about a tensor or a storage: at most one value of each type, which that layer defines.
class Attachments {
 public:
  /// Null if there is none.
  template <class T>
  std::shared_ptr<T> find() const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, std::type_index(typeid(T)), &Entry::first);
    return found != entries_.end() ? std::static_pointer_cast<T>(found->second) : nullptr;
  }

  template <class T>
  void set(std::shared_ptr<T> value) {
    // Swapped, so that the old value is destroyed after the lock is released.
    std::shared_ptr<void> other = std::move(value);
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, std::type_index(typeid(T)), &Entry::first);
    (found != entries_.end() ? *found : entries_.emplace_back(typeid(T), nullptr)).second.swap(other);
  }

 private:
  using Entry = std::pair<std::type_index, std::shared_ptr<void>>;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace halftone::detail
