// Values whose shape is known and whose bytes are not computed yet. A later op may look into one and do its work as
// part of its own kernel; any launch that declares it, or writes what it reads, has it computed first. The tape is
// built at once either way, so only the bytes wait.
//
// To the user such a value is finished, so any thread may use it, and any thread may overwrite what it was made from.
// One thread computes it while the others wait, and a writer also waits for those that are looking into it.
#pragma once

#include <halftone/core/tensor.h>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

class Pending {
 public:
  virtual ~Pending() = default;
  Pending() = default;
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;

  /// Launches what fills `outputs`, which are as given to defer(). Runs under NoGrad.
  virtual void compute(const std::vector<Tensor>& outputs) = 0;

  /// `self + other` as one more pending value, or undefined if this kind cannot take an addend. `self` is this
  /// value or a view of all of it, and `other` has its shape, type and device.
  virtual Tensor plus(const Tensor& /*self*/, const Tensor& /*other*/) const { return {}; }

  /// Writes `self + other` to `sum` without storing this value, if this kind can. A partial sum, whose reader is
  /// known to take any form of it, may be left pending on a smaller form of itself.
  virtual bool add_into(const Tensor& /*sum*/, const Tensor& /*self*/, const Tensor& /*other*/, bool /*is_partial*/) {
    return false;
  }

  /// Writes this value to `slice`, which has aligned rows, if this kind can. The value stays pending.
  virtual bool write_into(const Tensor& /*slice*/) { return false; }

  /// Whether fusing it keeps it in a wider type. An observed step then fuses it too, since it must not overflow where
  /// the real step does not.
  virtual bool is_wider_when_fused() const { return false; }

  /// The bytes of `dense`, with the shape and strides of this value's first output. The tape knows nothing of it.
  Tensor in_own_shape(const Tensor& dense) const;

  /// The layer that made the value.
  const std::string& layer() const { return layer_; }

 private:
  friend class PendingAccess;
  friend class FusionScope;

  /// Held weakly, because the storage owns this object.
  struct Result {
    std::weak_ptr<Storage> storage;
    Shape shape;
    Shape strides;
    DType dtype;
    Device device;
  };
  std::vector<Result> results_;
  std::string layer_;
  std::uint64_t segment_ = 0;
  std::uint64_t recording_ = 0;  ///< The one that it was made in, or 0.

  std::recursive_mutex computing_;
  Atomic<bool> is_started_;
  std::atomic<int> lookers_ = 0;
  Atomic<bool> is_used_;  ///< An op has looked into it, or it is only saved for backward.
};

/// An op needs one in order to look into pending values. What those values read stays unchanged until the scope ends,
/// by when the op has launched its kernel or deferred a value of its own. compute() and backward functions have one.
class FusionScope {
 public:
  FusionScope();
  ~FusionScope();
  FusionScope(const FusionScope&) = delete;
  FusionScope& operator=(const FusionScope&) = delete;

 private:
  friend class PendingAccess;
  FusionScope* outer_;
  std::vector<std::shared_ptr<Pending>> seen_;
};

/// Makes new tensors pending. `inputs` lists all that `pending` will read; undefined ones are passed over. With
/// fusion off the outputs are computed at once.
void defer(const std::shared_ptr<Pending>& pending, const std::vector<Tensor>& outputs,
           const std::vector<Tensor>& inputs);

/// What will compute `tensor`, if it is the whole first output of a value that is still pending. Needs a
/// FusionScope. A recording sees only its own values, since a replay must not compute an older one again.
std::shared_ptr<Pending> pending_of(const Tensor& tensor);

/// The same if `tensor` is any dense view of that whole output, as a permute or a reshape gives.
std::shared_ptr<Pending> pending_behind_view(const Tensor& tensor);

template <class Kind>
std::shared_ptr<Kind> pending_as(const Tensor& tensor) {
  return std::dynamic_pointer_cast<Kind>(pending_of(tensor));
}

// These do nothing where nothing is pending.
void force(const Tensor& tensor);
/// Computes the storage's own value and, before a write, the values that wait to read it.
void force_before(Storage& storage, Access access);
/// Computes all that the active recording has left pending.
void force_recorded();

/// Computes what was deferred under the active Profiler and still has no consumer, such as a model's output.
void force_profiled();
/// Tells force_profiled() that only backward will ask for this value.
void mark_saved(const Tensor& tensor);

/// Ends `tensor`'s wait by running `compute` in place of its own, for a consumer that has a better kernel. False,
/// without running it, if another thread has computed the value meanwhile. `compute` may defer() an output anew.
[[nodiscard]] bool force_with(const Tensor& tensor, const std::function<void(const std::vector<Tensor>&)>& compute);

/// Two contributions to one gradient. The op that receives it may read both and spare the pass that adds them.
class PendingSum : public Pending {
 public:
  PendingSum(Tensor earlier, Tensor later) : earlier_(std::move(earlier)), later_(std::move(later)) {}
  void compute(const std::vector<Tensor>& outputs) override { add(outputs.front(), false); }
  void add(const Tensor& sum, bool is_partial) const;

  const Tensor& earlier() const { return earlier_; }
  const Tensor& later() const { return later_; }

 private:
  Tensor earlier_;
  Tensor later_;
};

/// If `grad` is a PendingSum, adds it up as a partial sum (see Pending::add_into).
void add_partially(const Tensor& grad);

}  // namespace halftone::detail
