#include "core/launch/pending.h"

#include <halftone/core/autograd.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/launch/observer.h"
#include "core/ops/elementwise.h"

namespace halftone::detail {
namespace {

using Compute = std::function<void(const std::vector<Tensor>&)>;
using WeakPendings = std::vector<std::weak_ptr<Pending>>;

WeakPendings& all_pending() {
  static WeakPendings list;
  return list;
}

/// Drops dead entries when the list is full. It is then at most half full, so that an append takes amortised O(1) time.
void remember(WeakPendings& list, const std::shared_ptr<Pending>& pending) {
  if (list.size() == list.capacity()) {
    std::erase_if(list, [](const auto& entry) { return entry.expired(); });
    list.reserve(2 * list.size());
  }
  list.push_back(pending);
}

}  // namespace

class PendingAccess {
 public:
  static void attach(const std::shared_ptr<Pending>& pending, const std::vector<Tensor>& outputs) {
    pending->layer_ = current_layer();
    pending->segment_ = current_segment();
    for (const Tensor& output : outputs) {
      const TensorImpl& impl = TensorImpl::of(output);
      pending->results_.push_back({impl.storage, impl.shape, impl.strides, impl.dtype, output.device()});
      impl.storage->pending = pending;
    }
  }

  static bool is_first_output(const Pending& pending, const TensorImpl& impl) {
    const Pending::Result& first = pending.results_.front();
    return first.storage.lock() == impl.storage && impl.shape == first.shape && impl.dtype == first.dtype &&
           same_layout(impl.shape, impl.strides, first.strides);
  }

  /// Takes its own reference, because it removes the storages' ones.
  static void run(std::shared_ptr<Pending> pending, const Compute& compute) {  // NOLINT(performance-*)
    // The results are cleared first, so that the launches below do not come back here.
    std::vector<Pending::Result> results = std::exchange(pending->results_, {});
    std::vector<Tensor> outputs;
    for (const Pending::Result& result : results) {
      outputs.push_back(new_tensor(result.shape, result.strides, result.dtype, result.device));
      if (const auto storage = result.storage.lock()) {
        storage->pending.reset();
        TensorImpl::of(outputs.back()).storage = storage;
      }
    }
    if (outputs.empty()) return;

    // The launches write these storages, which must not set off the values that wait to read them.
    std::vector<WeakPendings> readers(outputs.size());
    const auto swap_readers = [&] {
      for (std::size_t i = 0; i < outputs.size(); ++i) std::swap(storage_of(outputs[i]).readers, readers[i]);
    };
    swap_readers();
    try {
      const NoGrad no_grad;
      const ScopedValue layer(current_layer(), pending->layer_);
      const ScopedValue segment(current_segment(), pending->segment_);
      compute ? compute(outputs) : pending->compute(outputs);
    } catch (...) {
      // After running out of memory, say, the value is still pending and not garbage.
      swap_readers();
      pending->results_ = std::move(results);
      for (const Tensor& output : outputs) storage_of(output).pending = pending;
      throw;
    }
    swap_readers();
    // To whoever saved these tensors, the value has not changed.
    for (const Tensor& output : outputs) storage_of(output).forget_writes();
  }

 private:
  static Storage& storage_of(const Tensor& tensor) { return *TensorImpl::of(tensor).storage; }
};

namespace {

void force_each(WeakPendings& list) {
  // Newest first: computing a value may fuse and free the older ones behind it.
  while (!list.empty()) {
    const std::weak_ptr<Pending> entry = list.back();
    list.pop_back();
    try {
      if (auto pending = entry.lock()) PendingAccess::run(std::move(pending), nullptr);
    } catch (...) {
      list.push_back(entry);
      throw;
    }
  }
}

}  // namespace

void defer(const std::shared_ptr<Pending>& pending, const std::vector<Tensor>& outputs,
           const std::vector<Tensor>& inputs) {
  PendingAccess::attach(pending, outputs);
  const auto is_shared = [](const Tensor& input) {
    return input.defined() && TensorImpl::of(input).storage->is_shared;
  };
  if (!settings().fusion || std::ranges::any_of(inputs, is_shared) || Observer::active() != nullptr) {
    PendingAccess::run(pending, nullptr);
    return;
  }
  remember(all_pending(), pending);
  for (const Tensor& input : inputs) {
    if (input.defined()) remember(TensorImpl::of(input).storage->readers, pending);
  }
}

std::shared_ptr<Pending> pending_of(const Tensor& tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor);
  const std::shared_ptr<Pending>& pending = impl.storage->pending;
  return pending && PendingAccess::is_first_output(*pending, impl) ? pending : nullptr;
}

void force(Storage& storage) {
  if (storage.pending) PendingAccess::run(storage.pending, nullptr);
}

void force(const Tensor& tensor) {
  if (tensor.defined()) force(*TensorImpl::of(tensor).storage);
}

void force_with(const Tensor& tensor, const Compute& compute) {
  PendingAccess::run(TensorImpl::of(tensor).storage->pending, compute);
}

void force_readers(Storage& storage) { force_each(storage.readers); }

void force_all() { force_each(all_pending()); }

void PendingSum::compute(const std::vector<Tensor>& outputs) {
  if (earlier_.dtype() == later_.dtype()) {
    for (const auto& [self, other] : {std::pair{later_, earlier_}, std::pair{earlier_, later_}}) {
      const std::shared_ptr<Pending> part = pending_of(self);
      if (part && part->add_into(outputs.front(), self, other)) return;
    }
  }
  map_into("add", Arithmetic::Add, outputs.front(), {earlier_, later_});
}

}  // namespace halftone::detail
