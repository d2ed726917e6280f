#include "core/launch/recorder.h"

namespace halftone::detail {
namespace {

template <class T>
bool same_object(const std::weak_ptr<T>& seen, const std::shared_ptr<T>& now) {
  return !seen.owner_before(now) && !now.owner_before(seen);
}

}  // namespace

Recorder::Recorder() {
  static std::uint64_t recordings = 0;
  id_ = ++recordings;
  active() = this;
}

Recorder::~Recorder() {
  active() = nullptr;
  undo_assignments();
}

Recorder*& Recorder::active() {
  static Recorder* recorder = nullptr;
  return recorder;
}

BufferUse Recorder::use_of(const Declared& declared) {
  const Storage& storage = *declared.storage;
  const auto [entry, is_new] = buffer_of_.try_emplace(&storage, storages_.size());
  if (is_new) {
    storages_.push_back(declared.storage);
    recording_.buffers.push_back({storage.data() != nullptr ? declared.storage : nullptr, storage.device(),
                                  storage.bytes(), storage.segment(), storage.use});
  }
  recording_.buffers[entry->second].written |= declared.access == Access::Write;
  return {entry->second, declared.region, declared.access};
}

void Recorder::note_use(const Storage& storage) {
  const auto entry = buffer_of_.find(&storage);
  if (entry != buffer_of_.end()) recording_.buffers[entry->second].use = storage.use;
}

void Recorder::add(LaunchRecord record, const std::vector<Declared>& declared) {
  RecordedLaunch launch{std::move(record), {}};
  for (const Declared& each : declared) launch.uses.push_back(use_of(each));
  recording_.launches.push_back(std::move(launch));
}

void Recorder::depend_on(const std::shared_ptr<TensorImpl>& tensor) {
  tensor->recording = id_;
  note_read(tensor.get(), tensor,
            [&impl = *tensor, storage = std::weak_ptr(tensor->storage), requires_grad = tensor->requires_grad,
             master = std::weak_ptr(TensorImpl::handle(tensor->master)), hooks = tensor->hooks.size()] {
              if (impl.hooks.size() != hooks || !same_object(storage, impl.storage) ||
                  !same_object(master, TensorImpl::handle(impl.master))) {
                return Guard::Expired;
              }
              return impl.requires_grad == requires_grad ? Guard::Holds : Guard::Differs;
            });
}

void Recorder::note_read(const void* variable, const std::shared_ptr<const void>& owner, std::function<Guard()> guard) {
  variables_[variable] = {owner, std::move(guard), nullptr, nullptr};
}

void Recorder::note_assignment(const void* variable, const std::shared_ptr<const void>& owner,
                               const Snapshot& snapshot) {
  Variable& entry = variables_[variable];
  if (entry.snapshot) return;
  entry.owner = owner;
  entry.snapshot = snapshot;
  entry.undo = snapshot();
}

void Recorder::undo_assignments() {
  for (const auto& [address, variable] : variables_) {
    const auto owner = variable.owner.lock();
    if (owner && variable.undo) variable.undo();
  }
  variables_.clear();
}

Recording Recorder::finish() {
  active() = nullptr;
  for (const auto& [address, variable] : variables_) {
    const std::weak_ptr<const void>& owner = variable.owner;
    if (owner.expired()) continue;
    if (variable.guard) {
      recording_.guards.emplace_back(
          [owner, guard = variable.guard] { return owner.expired() ? Guard::Expired : guard(); });
    }
    if (variable.snapshot) {
      recording_.effects.emplace_back([owner, set = variable.snapshot()] {
        if (const auto alive = owner.lock()) set();
      });
    }
  }
  undo_assignments();
  for (std::size_t index = 0; index < storages_.size(); ++index) {
    recording_.buffers[index].outside = storages_[index].lock();
  }
  return std::move(recording_);
}

void forbid_in_capture(std::string_view op, std::string_view action) {
  if (Recorder::active() != nullptr) {
    fail(op, "{} is not possible inside capture, where launches are recorded and not run. Do it outside the step",
         action);
  }
}

std::function<Guard()> guard_of(const Tensor& variable) {
  return [&variable, was_defined = variable.defined(), seen = std::weak_ptr(TensorImpl::handle(variable))] {
    if (was_defined && seen.expired()) return Guard::Expired;
    return same_object(seen, TensorImpl::handle(variable)) ? Guard::Holds : Guard::Differs;
  };
}

}  // namespace halftone::detail
