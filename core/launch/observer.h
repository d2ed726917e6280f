#pragma once

#include "core/base/check.h"
#include "core/launch/launch_record.h"

namespace halftone::detail {

/// Watches a step op by op. While one is active nothing is fused, and captured functions run eagerly.
class Observer {
 public:
  Observer() = default;
  virtual ~Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  static Observer*& active() {
    static Observer* observer = nullptr;
    return observer;
  }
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
};

}  // namespace halftone::detail
