#pragma once

#include "core/base/check.h"
#include "core/launch/launch_record.h"

namespace halftone::detail {

/// Watches one thread's step op by op. While one is active, captured functions run eagerly, and nothing is fused but
/// attention.
class Observer {
 public:
  Observer() = default;
  virtual ~Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  static Observer*& active();
  /// Makes `observer` this thread's active one until it retires, unless the thread has one or is recording. It is for
  /// an observer that waits for the next step, which any thread may come to run.
  static void keep_active(const std::shared_ptr<Observer>& observer);
  /// Any thread may call this.
  void retire() { is_retired_ = true; }

  /// Calls tell(observer) if there is one. What it launches meanwhile is not observed.
  template <class Tell>
  static void notify(const Tell& tell) {
    Observer* observer = active();
    if (observer == nullptr) return;
    const ScopedValue<Observer*> unobserved(active(), nullptr);
    tell(*observer);
  }

  virtual void after_launch(const LaunchRecord& /*record*/, const std::vector<Declared>& /*declared*/) {}
  // The result of an op in the current layer, unless it is a view, and the gradient of any op's result.
  virtual void on_output(std::string_view /*op*/, const Tensor& /*output*/) {}
  virtual void on_gradient(std::string_view /*op*/, const Tensor& /*gradient*/) {}
  virtual void on_leaf_gradient(const Tensor& /*leaf*/, const Tensor& /*gradient*/) {}
  /// The step ran out of memory, which it may only have done because it was observed. May throw something more useful.
  virtual void on_out_of_memory() {}

 private:
  Atomic<bool> is_retired_;
};

}  // namespace halftone::detail
