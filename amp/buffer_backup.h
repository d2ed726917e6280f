#pragma once

#include "amp/models.h"

namespace halftone::detail {

/// Lets a skipped step undo what its forward passes did to a model's buffers. The forward passes write the buffers
/// themselves, so running statistics also move without an optimizer, as when they are recalibrated.
class BufferBackup : public std::enable_shared_from_this<BufferBackup> {
 public:
  explicit BufferBackup(const Models& models);

  /// The floating buffers of norm layers.
  const std::vector<Tensor>& running_statistics() const { return running_statistics_; }

  /// Copies the buffers, unless there is a copy already.
  void take();
  /// Puts the copy back if `decision` (a StepDecision on the device) says to skip, and drops it.
  void settle(const Tensor& decision);
  void drop();

 private:
  void copy(const Tensor& restore_if_skipped) const;

  std::vector<Tensor> buffers_;
  std::vector<Tensor> running_statistics_;
  std::int64_t bytes_ = 0;
  /// It lasts, so that a plan can be replayed even if its step ends between a forward pass and its update.
  Tensor copy_;
  bool has_copy_ = false;
};

}  // namespace halftone::detail
