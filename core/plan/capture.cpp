#include <halftone/core/capture.h>

#include <list>

#include "core/launch/observer.h"
#include "core/plan/memory_advice.h"
#include "core/plan/record_plan.h"

namespace halftone::detail {
namespace {

/// The least recently used plan goes when there are more.
constexpr std::size_t kMostPlans = 256;

std::vector<Tensor> run_observed(const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  for (const Device device : {Device::CPU, Device::CUDA}) ArenaPool::of(device)->release();
  try {
    std::vector<Tensor> outputs = body(inputs);
    for (Tensor& output : outputs) output = output.defined() ? output.detach().clone() : output;
    return outputs;
  } catch (const OutOfMemory&) {
    Observer::notify([](Observer& observer) { observer.on_out_of_memory(); });
    throw;
  }
}

}  // namespace

struct PlanCache::State {
  struct Entry {
    PlanKey key;
    std::shared_ptr<Plan> plan;
  };
  /// Held while a plan is found or recorded, but not while it is replayed.
  std::recursive_mutex mutex;
  std::list<Entry> entries;  ///< Most recently used first.
  int64_t recordings = 0;

  bool bring_to_front(const PlanKey& key) {
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      if (entry->key == key && entry->plan->check() == Guard::Holds) {
        entries.splice(entries.begin(), entries, entry);
        return true;
      }
    }
    return false;
  }

  std::shared_ptr<Plan> plan_for(const std::vector<Tensor>& inputs, const Body& body) {
    const PlanKey key = key_of(inputs);
    const std::scoped_lock lock(mutex);
    if (!bring_to_front(key)) {
      entries.remove_if([](const Entry& entry) { return entry.plan->check() == Guard::Expired; });
      ++recordings;
      entries.push_front({key, record(key, inputs, body)});
      if (entries.size() > kMostPlans) entries.pop_back();
    }
    return entries.front().plan;
  }
};

PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

std::vector<Tensor> PlanCache::run(const std::vector<Tensor>& inputs, const Body& body) {
  if (Recorder::active() != nullptr) return body(inputs);
  if (Observer::active() != nullptr) return run_observed(inputs, body);
  std::shared_ptr<Plan> plan;
  Plan::Arenas arenas;
  bool is_observed = false;
  try {
    plan = state_->plan_for(inputs, body);
    plan->run_preludes();
    is_observed = Observer::active() != nullptr;
    if (!is_observed) arenas = plan->reserve_memory();
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.what() + advice_on_memory(inputs, body));
  }
  return is_observed ? run_observed(inputs, body) : plan->replay(inputs, arenas);
}

PlanSummary PlanCache::last_plan() const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->entries.empty()) fail("capture", "the step has no plan before its first call");
  return state_->entries.front().plan->summary();
}

std::int64_t PlanCache::recordings() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->recordings;
}

}  // namespace halftone::detail
