#include "core/launch/recorder.h"

#include <halftone/core/onnx.h>

#include <algorithm>

namespace halftone::detail {
namespace {

template <class T>
bool same_object(const std::weak_ptr<T>& seen, const std::shared_ptr<T>& now) {
  return !seen.owner_before(now) && !now.owner_before(seen);
}

}  // namespace

Recorder::Recorder() {
  static std::atomic<std::uint64_t> recordings = 0;
  id_ = ++recordings;
  active() = under_way() = this;
}

Recorder::~Recorder() {
  active() = under_way() = nullptr;
  undo_assignments();
  if (!is_finished_) recording_.handles.undo_assignments();
}

Recorder*& Recorder::active() {
  thread_local Recorder* recorder = nullptr;
  return recorder;
}

Recorder*& Recorder::under_way() {
  thread_local Recorder* recorder = nullptr;
  return recorder;
}

BufferUse Recorder::use_of(const Declared& declared) {
  const Storage& storage = *declared.storage;
  const auto [entry, is_new] = buffer_of_.try_emplace(&storage, storages_.size());
  if (is_new) {
    storages_.push_back(declared.storage);
    recording_.buffers.push_back({storage.data() != nullptr ? declared.storage : nullptr, storage.device(),
                                  storage.bytes(), storage.segment(), storage.use, false, storage.holds_fp8});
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

void Recorder::add_to_launch(std::size_t index, const Tensor& tensor, Access access) {
  RecordedLaunch& launch = recording_.launches[index];
  launch.uses.push_back(use_of({TensorImpl::of(tensor).storage, region_of(tensor), access, tensor}));
  launch.record.bytes += byte_count(tensor);
}

void Recorder::depend_on(const std::shared_ptr<TensorImpl>& tensor) {
  if (knows(tensor.get())) return;
  expect_to_last(tensor->storage);
  note_read(tensor.get(), tensor,
            [&impl = *tensor, revision = tensor->revision.load(), requires_grad = tensor->requires_grad] {
              if (impl.revision != revision) return Guard::Expired;
              return impl.requires_grad == requires_grad ? Guard::Holds : Guard::Differs;
            });
}

void Recorder::note_read(const void* variable, const std::shared_ptr<const void>& owner, std::function<Guard()> guard) {
  variables_[variable] = {owner, std::move(guard), nullptr, nullptr, nullptr};
}

void Recorder::note_assignment(const void* variable, const std::shared_ptr<const void>& owner, const Snapshot& snapshot,
                               bool changes) {
  Variable& entry = variables_[variable];
  if (changes && !entry.claim) {
    entry.claim = std::make_unique<Claim>("capture", std::vector{claim_on_owner(owner.get(), Access::Write)});
  }
  if (entry.snapshot) return;
  entry.owner = owner;
  entry.snapshot = snapshot;
  entry.undo = snapshot();
}

void Recorder::undo_assignments() {
  for (const auto& [address, variable] : variables_) {
    const auto owner = variable.owner.lock();
    if (owner && variable.claim) variable.undo();
  }
  variables_.clear();
}

Recording Recorder::finish() {
  active() = under_way() = nullptr;
  for (const auto& [address, variable] : variables_) {
    const std::weak_ptr<const void>& owner = variable.owner;
    const auto alive = owner.lock();
    if (!alive) continue;
    if (variable.guard) {
      // A guard on a whole object reads only what is atomic or never changes.
      if (address != alive.get()) recording_.guarded.push_back(claim_on_owner(alive.get(), Access::Read));
      recording_.guards.emplace_back(
          [owner, guard = variable.guard] { return owner.lock() ? guard() : Guard::Expired; });
    }
    if (variable.snapshot) {
      recording_.effects.emplace_back([owner, set = variable.snapshot()] {
        if (const auto kept = owner.lock()) set();
      });
    }
  }
  std::sort(recording_.guarded.begin(), recording_.guarded.end());
  undo_assignments();
  is_finished_ = true;
  recording_.handles.undo_assignments();
  for (const auto& value : recording_.handles.assigned_values()) expect_to_last(value->storage);
  for (std::size_t index = 0; index < storages_.size(); ++index) {
    const auto& storage = recording_.buffers[index].outside = storages_[index].lock();
    recording_.is_single_use |= storage && storage->data() == nullptr && !expected_to_last_.contains(storage);
  }
  return std::move(recording_);
}

void may_outlive_step(const Tensor& tensor) {
  Recorder* recorder = Recorder::active();
  if (recorder != nullptr && tensor.defined()) recorder->expect_to_last(TensorImpl::of(tensor).storage);
}

void forbid_in_capture(std::string_view op, std::string_view action) {
  if (Recorder::active() != nullptr) {
    if (is_exporting()) fail(op, "{} is not possible in an export, which traces the model without running it", action);
    fail(op, "{} is not possible inside capture, where launches are recorded and not run. Do it outside the step",
         action);
  }
}

std::function<Guard()> guard_of(const Tensor& variable) {
  return [&variable, was_defined = TensorImpl::handle(variable) != nullptr,
          seen = std::weak_ptr(TensorImpl::handle(variable))] {
    if (was_defined && seen.expired()) return Guard::Expired;
    return same_object(seen, TensorImpl::handle(variable)) ? Guard::Holds : Guard::Differs;
  };
}

}  // namespace halftone::detail
