#include "core/launch/pending.h"

#include <halftone/core/autograd.h>

#include <algorithm>
#include <optional>

#include "core/base/check.h"
#include "core/device/card.h"
#include "core/device/settings.h"
#include "core/launch/observer.h"
#include "core/launch/profiler.h"
#include "core/launch/recorder.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone::detail {
namespace {

using Compute = std::function<void(const std::vector<Tensor>&)>;

thread_local FusionScope* innermost_scope = nullptr;

bool is_watched(const Pending& pending) { return Observer::active() != nullptr && !pending.is_wider_when_fused(); }

/// Runs launches as they would have run before the recording that is under way began.
class OutsideRecording {
  RunNow now_;
  ScopedValue<Recorder*> hidden_{Recorder::under_way(), nullptr};
  ScopedValue<const Card*> real_card_{assumed_card(), nullptr};
};

}  // namespace

FusionScope::FusionScope() : outer_(std::exchange(innermost_scope, this)) {}

FusionScope::~FusionScope() {
  innermost_scope = outer_;
  for (const std::shared_ptr<Pending>& pending : seen_) {
    --pending->lookers_;
    pending->lookers_.notify_all();
  }
}

class PendingAccess {
 public:
  static void attach(const std::shared_ptr<Pending>& pending, const std::vector<Tensor>& outputs) {
    pending->layer_ = current_layer();
    pending->segment_ = current_segment();
    pending->recording_ = Recorder::id_under_way();
    for (const Tensor& output : outputs) {
      const TensorImpl& impl = TensorImpl::of(output);
      pending->results_.push_back({impl.storage, impl.shape, impl.strides, impl.dtype, output.device()});
      impl.storage->set_pending(pending);
    }
  }

  static std::shared_ptr<Pending> look_into(const Tensor& tensor, bool through_views) {
    const TensorImpl& impl = TensorImpl::of(tensor);
    if (innermost_scope == nullptr) fail("pending_of", "the op has no FusionScope");
    std::shared_ptr<Pending> pending = impl.storage->pending();
    if (!pending || pending->recording_ != Recorder::id_under_way() || is_watched(*pending)) return nullptr;
    const Pending::Result& first = pending->results_.front();
    const bool is_whole = through_views
                              ? tensor.numel() == element_count(first.shape) && is_dense(tensor)
                              : impl.shape == first.shape && same_layout(impl.shape, impl.strides, first.strides);
    if (first.storage.lock() != impl.storage || impl.dtype != first.dtype || !is_whole) return nullptr;
    // In this order: a writer first starts the value and then counts the lookers, so one of us sees the other.
    innermost_scope->seen_.push_back(pending);
    ++pending->lookers_;
    pending->is_used_ = true;
    return pending->is_started_ ? nullptr : pending;
  }

  static Atomic<bool>& is_used(Pending& pending) { return pending.is_used_; }

  static void wait_for_other_lookers(const std::shared_ptr<Pending>& pending) {
    int64_t own = 0;
    for (const FusionScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
      own += std::ranges::count(scope->seen_, pending);
    }
    for (int all = pending->lookers_; all > own; all = pending->lookers_) pending->lookers_.wait(all);
  }

  /// False if the value is computed already, or this thread is in the middle of computing it. The caller must hold a
  /// reference of its own, because the storages' ones are dropped.
  static bool run(Pending& pending, const Compute& compute) {
    const std::scoped_lock lock(pending.computing_);
    if (pending.is_started_) return false;
    std::optional<OutsideRecording> outside;
    if (pending.recording_ != Recorder::id_under_way()) outside.emplace();
    std::vector<Tensor> outputs;
    for (const Pending::Result& result : pending.results_) {
      outputs.push_back(new_tensor(result.shape, result.strides, result.dtype, result.device));
      if (auto storage = result.storage.lock()) TensorImpl::of(outputs.back()).storage = std::move(storage);
    }
    pending.is_started_ = true;
    try {
      const NoGrad no_grad;
      const FusionScope fusing;
      const ScopedValue layer(current_layer(), pending.layer_);
      const ScopedValue segment(current_segment(), pending.segment_);
      compute ? compute(outputs) : pending.compute(outputs);
    } catch (...) {
      // After running out of memory, say, the value is still pending and not garbage.
      pending.is_started_ = false;
      throw;
    }
    for (const Tensor& output : outputs) {
      // To whoever saved these tensors, the value has not changed.
      Storage& storage = *TensorImpl::of(output).storage;
      storage.forget_writes();
      if (storage.pending().get() == &pending) storage.set_pending(nullptr);
    }
    return true;
  }
};

void defer(const std::shared_ptr<Pending>& pending, const std::vector<Tensor>& outputs,
           const std::vector<Tensor>& inputs) {
  PendingAccess::attach(pending, outputs);
  const auto is_exported = [](const Tensor& input) {
    return input.defined() && TensorImpl::of(input).storage->is_exported;
  };
  if (!settings().fusion || Tracer::under_way() != nullptr || std::ranges::any_of(inputs, is_exported) ||
      is_watched(*pending)) {
    PendingAccess::run(*pending, nullptr);
    return;
  }
  if (Recorder* recorder = Recorder::under_way()) {
    recorder->deferred.push_back(pending);
  } else if (Profiler* profiler = Profiler::active()) {
    profiler->deferred.push_back(pending);
  }
  for (const Tensor& input : inputs) {
    if (input.defined()) TensorImpl::of(input).storage->add_reader(pending);
    TensorImpl::of(outputs.front()).storage->origins |= origins_of(input);
  }
}

std::shared_ptr<Pending> pending_of(const Tensor& tensor) { return PendingAccess::look_into(tensor, false); }

std::shared_ptr<Pending> pending_behind_view(const Tensor& tensor) { return PendingAccess::look_into(tensor, true); }

Tensor Pending::in_own_shape(const Tensor& dense) const {
  return view_of(dense, results_.front().shape, results_.front().strides);
}

void force(const Tensor& tensor) {
  if (tensor.defined()) force_before(*TensorImpl::of(tensor).storage, Access::Read);
}

void force_before(Storage& storage, Access access) {
  while (const std::shared_ptr<Pending> pending = storage.pending()) {
    PendingAccess::run(*pending, nullptr);
    // If it is still there, this is the launch that computes it, which the readers are waiting for.
    if (storage.pending() == pending) return;
  }
  if (access == Access::Read || storage.is_append_only) return;
  // Newest first: computing a value may fuse and free the older ones behind it.
  while (const std::shared_ptr<Pending> reader = storage.take_reader()) {
    try {
      PendingAccess::run(*reader, nullptr);
    } catch (...) {
      storage.add_reader(reader);
      throw;
    }
    PendingAccess::wait_for_other_lookers(reader);
  }
}

void force_recorded() {
  std::vector<std::weak_ptr<Pending>>& deferred = Recorder::active()->deferred;
  while (!deferred.empty()) {
    const std::shared_ptr<Pending> pending = deferred.back().lock();
    deferred.pop_back();
    if (pending) PendingAccess::run(*pending, nullptr);
  }
}

void force_profiled() {
  std::vector<std::weak_ptr<Pending>>& deferred = Profiler::active()->deferred;
  while (!deferred.empty()) {
    const std::shared_ptr<Pending> pending = deferred.back().lock();
    deferred.pop_back();
    if (pending && !PendingAccess::is_used(*pending)) PendingAccess::run(*pending, nullptr);
  }
}

void mark_saved(const Tensor& tensor) {
  if (const std::shared_ptr<Pending> pending = TensorImpl::of(tensor).storage->pending())
    PendingAccess::is_used(*pending) = true;
}

bool force_with(const Tensor& tensor, const Compute& compute) {
  const std::shared_ptr<Pending> pending = TensorImpl::of(tensor).storage->pending();
  return pending && PendingAccess::run(*pending, compute);
}

void PendingSum::add(const Tensor& sum, bool is_partial) const {
  if (earlier_.dtype() == later_.dtype()) {
    for (const auto& [self, other] : {std::pair{later_, earlier_}, std::pair{earlier_, later_}}) {
      if (const std::shared_ptr<Pending> part = pending_of(self)) {
        if (part->add_into(sum, self, other, is_partial)) return;
      } else if (const std::shared_ptr<Pending> viewed = pending_behind_view(self)) {
        const bool are_alike = same_layout(sum.shape(), sum.strides(), self.strides()) &&
                               same_layout(sum.shape(), sum.strides(), other.strides());
        if (are_alike && viewed->add_into(viewed->in_own_shape(sum), viewed->in_own_shape(self),
                                          viewed->in_own_shape(other), is_partial)) {
          return;
        }
      }
    }
  }
  map_into("add", Arithmetic::Add, sum, {earlier_, later_});
}

void add_partially(const Tensor& grad) {
  const auto sum = pending_as<PendingSum>(grad);
  if (sum && !force_with(grad, [&](const std::vector<Tensor>& outputs) { sum->add(outputs[0], true); })) force(grad);
}

}  // namespace halftone::detail
