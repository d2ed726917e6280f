#include "core/launch/outer_handles.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/launch/recorder.h"

namespace halftone::detail {

struct OuterHandles::Cells {
  std::mutex mutex;
  std::unordered_map<const Tensor*, std::shared_ptr<Cell>> of_handle;
  std::atomic<std::uint64_t> changes = 1;  ///< Rises after each change to a cell.
};

OuterHandles::Cells& OuterHandles::cells() {
  static auto* const all = new Cells;
  return *all;
}

bool& OuterHandles::is_unwatched() {
  thread_local bool unwatched = false;
  return unwatched;
}

OuterHandles::Use* OuterHandles::use_of(const Tensor& handle, bool is_read) {
  Recorder* recorder = Recorder::active();
  // The library's own variables go through observe() and assign().
  if (recorder == nullptr || handle.made_in_ == recorder->id() || is_unwatched() || recorder->knows(&handle)) {
    return nullptr;
  }
  OuterHandles& own = recorder->handles();
  // A new handle at a dead one's address is the step's own, so it does not come here.
  const auto [entry, is_new] = own.use_at_.try_emplace(&handle, own.uses_.size());
  if (is_new) {
    const std::scoped_lock lock(cells().mutex);
    std::shared_ptr<Cell>& cell = cells().of_handle[&handle];
    // Only a handle that the step has assigned to is ever written through this pointer.
    if (!cell) cell = std::make_shared<Cell>(Cell{const_cast<Tensor*>(&handle), handle.impl_.get()});
    handle.is_watched_ = true;
    own.uses_.push_back({cell, is_read, handle.impl_.get(), handle.impl_});
  }
  return &own.uses_[entry->second];
}

void OuterHandles::note_read(const Tensor& handle) { use_of(handle, true); }

std::shared_ptr<TensorImpl> OuterHandles::exchange(Tensor& handle, std::shared_ptr<TensorImpl> value) {
  if (Use* use = use_of(handle, false); use != nullptr && !std::exchange(use->is_assigned, true)) {
    use->value = handle.impl_;
  }
  if (handle.is_watched_) {
    const std::scoped_lock lock(cells().mutex);
    cells().of_handle.at(&handle)->named = value.get();
    ++cells().changes;
  }
  return std::exchange(handle.impl_, std::move(value));
}

void OuterHandles::note_end(const Tensor& handle) noexcept {
  const std::scoped_lock lock(cells().mutex);
  const auto entry = cells().of_handle.find(&handle);
  entry->second->handle = nullptr;
  cells().of_handle.erase(entry);
  ++cells().changes;
}

void OuterHandles::undo_assignments() {
  use_at_ = {};
  for (Use& use : uses_) {
    Tensor* handle = use.cell->handle;
    if (!use.is_assigned) continue;
    use.value = handle != nullptr ? exchange(*handle, std::move(use.value)) : nullptr;
    use.is_computed = use.value && use.value->storage->data() == nullptr;
  }
}

std::vector<std::shared_ptr<TensorImpl>> OuterHandles::assigned_values() const {
  std::vector<std::shared_ptr<TensorImpl>> values;
  for (const Use& use : uses_) {
    if (use.value) values.push_back(use.value);
  }
  return values;
}

bool OuterHandles::are_unchanged() const {
  // A large model has thousands of variables, and a replay cannot start until this has answered.
  const std::uint64_t changes = cells().changes;
  if (changes == unchanged_at_) return true;
  const bool unchanged = std::ranges::all_of(uses_, [](const Use& use) {
    return use.cell->handle != nullptr && (!use.is_read || use.cell->named == use.address_on_entry);
  });
  if (unchanged) unchanged_at_ = changes;
  return unchanged;
}

bool OuterHandles::has_dropped_a_tensor() const {
  return std::ranges::any_of(uses_, [](const Use& use) {
    return use.cell->handle != nullptr && use.is_read && use.address_on_entry != nullptr && use.on_entry.expired();
  });
}

bool OuterHandles::have_expired() const {
  return has_dropped_a_tensor() ||
         std::ranges::any_of(uses_, [](const Use& use) { return use.cell->handle == nullptr; });
}

bool OuterHandles::is_result_kept() const {
  // Count the owners that are accounted for: this plan, and the variables that the replay is about to assign.
  std::map<const TensorImpl*, long> handles;  // NOLINT(google-runtime-int): use_count()'s type
  std::map<const Storage*, std::set<const TensorImpl*>> views;
  for (const Use& use : uses_) {
    if (use.is_assigned && !use.is_read) ++handles[use.cell->named];
    if (!use.is_computed) continue;
    ++handles[use.value.get()];
    views[use.value->storage.get()].insert(use.value.get());
  }
  return std::ranges::any_of(uses_, [&](const Use& use) {
    return use.is_computed && (use.value.use_count() > handles[use.value.get()] ||
                               use.value->storage.use_count() > 1 + std::ssize(views[use.value->storage.get()]));
  });
}

void OuterHandles::repeat_assignments() const {
  for (const Use& use : uses_) {
    Tensor* handle = use.cell->handle;
    if (use.is_assigned && handle != nullptr) exchange(*handle, use.value);
  }
}

}  // namespace halftone::detail
