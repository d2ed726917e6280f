// The Tensor variables that a captured step uses but did not make: those that its lambda refers to, and the members of
// its modules. A replay does not run the step's C++, so a plan holds only while each variable that the step read still
// names the same tensor, and a replay has to repeat the step's assignments.
#pragma once

#include <unordered_map>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

class OuterHandles {
 public:
  // Tensor's own members call these. They do nothing unless a recording takes an interest in the handle.
  static void note_read(const Tensor& handle);
  /// Makes the handle name `value`, and returns what it named before.
  static std::shared_ptr<TensorImpl> exchange(Tensor& handle, std::shared_ptr<TensorImpl> value);
  static void note_end(const Tensor& handle) noexcept;

  /// While this is set, the thread's recording does not see handles. It is for copying a step's arguments.
  static bool& is_unwatched();

  /// Ends the recording: takes the assigned values, and gives the variables their earlier ones again.
  void undo_assignments();
  /// What the step left in variables.
  std::vector<std::shared_ptr<TensorImpl>> assigned_values() const;

  /// Whether every variable that the step read names the same tensor as it did then.
  bool are_unchanged() const;
  /// Whether that can never be so again.
  bool have_expired() const;
  /// Whether a variable that the step read has been assigned, and the tensor that it named is gone.
  bool has_dropped_a_tensor() const;
  /// Whether a replay would overwrite a tensor that an earlier one left in a variable, and that someone has kept.
  bool is_result_kept() const;
  void repeat_assignments() const;

 private:
  /// Shadows a handle, and outlives it, so that a plan can look at it from any thread.
  struct Cell {
    Atomic<Tensor*> handle;  ///< Null once that is destroyed.
    Atomic<const TensorImpl*> named;
  };
  struct Use {
    std::shared_ptr<Cell> cell;
    bool is_read = false;  ///< Before any assignment.
    const TensorImpl* address_on_entry = nullptr;
    std::weak_ptr<TensorImpl> on_entry;  ///< Also keeps that address from being reused.
    bool is_assigned = false;
    /// During the recording, what the variable named before it was assigned. Afterwards, what the step left in it.
    std::shared_ptr<TensorImpl> value{};
    bool is_computed = false;  ///< The value's bytes are the step's own, which each replay writes again.
  };
  struct Cells;

  static Cells& cells();
  /// Null if no recording cares about this handle.
  static Use* use_of(const Tensor& handle, bool is_read);

  std::vector<Use> uses_;
  std::unordered_map<const Tensor*, std::size_t> use_at_;
  /// How many changes any cells had seen when are_unchanged() was last true.
  mutable Atomic<std::uint64_t> unchanged_at_ = 0;
};

}  // namespace halftone::detail
