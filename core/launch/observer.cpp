#include "core/launch/observer.h"

#include "core/launch/recorder.h"

namespace halftone::detail {

Observer*& Observer::active() {
  thread_local Observer* observer = nullptr;
  auto& kept = per_thread<std::shared_ptr<Observer>>();
  if (kept && kept.get() == observer && kept->is_retired_) {
    observer = nullptr;
    kept.reset();
  }
  return observer;
}

void Observer::keep_active(const std::shared_ptr<Observer>& observer) {
  if (!observer || active() != nullptr || Recorder::under_way() != nullptr) return;
  per_thread<std::shared_ptr<Observer>>() = observer;
  active() = observer.get();
}

}  // namespace halftone::detail
