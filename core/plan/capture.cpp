#include <halftone/core/capture.h>

#include <list>

#include "core/launch/observer.h"
#include "core/plan/memory_advice.h"
#include "core/plan/record_plan.h"

namespace halftone::detail {
namespace {

/// The least recently used plan goes when there are more.
constexpr std::size_t kMostPlans = 256;

constexpr std::string_view kAdviceOnVariables =
    "this step is recorded again whenever a Tensor variable from outside it has been assigned, or a tensor that it "
    "made has been kept. It does what it would do eagerly, but slowly. To carry state, make the tensor before the "
    "first call and write into it: h.copy_(next) in place of h = next. Pass tensors that change as arguments, and "
    "return those to keep";

constexpr std::string_view kAdviceOnMisses =
    "this step has been recorded again at each of hundreds of calls, which is slow. Either its inputs' shapes keep "
    "changing, or each call leaves new gradients to the next: end it with an optimizer's step(), or call "
    "amp.unscale() and zero_grad() around an update of your own";

void release_arenas() {
  for (const Device device : {Device::CPU, Device::CUDA}) ArenaPool::of(device)->release();
}

std::vector<Tensor> run_observed(const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  release_arenas();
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
  std::size_t misses_in_a_row = 0;
  bool has_warned = false;

  std::shared_ptr<Plan> plan_for(const std::vector<Tensor>& inputs, const Body& body) {
    const PlanKey key = key_of(inputs);
    const std::scoped_lock lock(mutex);
    bool variables_differ = false;
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      if (entry->key != key) continue;
      const Guard variables = entry->plan->check_variables();
      const Guard rest = entry->plan->check();
      if (variables == Guard::Holds && rest == Guard::Holds) {
        misses_in_a_row = 0;
        entries.splice(entries.begin(), entries, entry);
        return entries.front().plan;
      }
      variables_differ |= variables != Guard::Holds && (rest == Guard::Holds || entry->plan->reads_a_dropped_tensor());
    }
    if (variables_differ && !std::exchange(has_warned, true)) warn("capture", kAdviceOnVariables);
    if (++misses_in_a_row > kMostPlans && !std::exchange(has_warned, true)) warn("capture", kAdviceOnMisses);
    // They are kept until the new plan is made, or else the arena would be freed with the last of them.
    std::list<Entry> expired;
    for (auto entry = entries.begin(); entry != entries.end();) {
      const auto each = entry++;
      const bool can_hold = each->plan->check() != Guard::Expired && each->plan->check_variables() != Guard::Expired;
      if (!can_hold) expired.splice(expired.end(), entries, each);
    }
    ++recordings;
    entries.push_front({key, record(key, inputs, body)});
    if (entries.size() > kMostPlans) entries.pop_back();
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
  if (is_observed) return run_observed(inputs, body);
  std::vector<Tensor> outputs = plan->replay(inputs, arenas);
  if (plan->is_calibration()) {
    // An arena never shrinks by itself, and the steps to come need less.
    arenas = {};
    release_arenas();
  }
  return outputs;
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
