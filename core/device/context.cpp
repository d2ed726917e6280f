#include "core/device/context.h"

#include <algorithm>
#include <mutex>

#include "core/device/gpu.h"

namespace halftone::detail {
namespace {

std::mutex contexts_mutex;

std::vector<Context*>& contexts() {
  static auto* const all = new std::vector<Context*>;
  return *all;
}

struct ContextLoan {
  ContextLoan() {
    const std::scoped_lock lock(contexts_mutex);
    const auto idle = std::ranges::find_if(contexts(), [](const Context* each) { return !each->is_borrowed; });
    context = idle != contexts().end() ? *idle : contexts().emplace_back(new Context);
    context->is_borrowed = true;
    // The results that an earlier thread took are nothing to this one.
    context->sources.clear();
  }
  ~ContextLoan() { context->is_borrowed = false; }
  ContextLoan(const ContextLoan&) = delete;
  ContextLoan& operator=(const ContextLoan&) = delete;

  Context* context;
};

}  // namespace

Context& Context::current() { return *per_thread<ContextLoan>().context; }

std::vector<Context*> Context::all() {
  const std::scoped_lock lock(contexts_mutex);
  return contexts();
}

void StreamUses::begin(Access access, bool takes_result) {
  Context& own = Context::current();
  for (const Use& use : uses_) {
    if (use.context == &own) continue;
    std::uint64_t& awaited = own.awaited[{use.context, takes_result}];
    if (awaited >= (access == Access::Write ? use.latest : use.latest_write)) continue;
    // Read before the event is recorded, so that the event covers at least this much.
    awaited = use.context->queued;
    gpu::end_of_queue(*use.context).hold_back(gpu::stream());
    if (takes_result) own.sources.insert(use.context);
  }
  const auto found = std::ranges::find(uses_, &own, &Use::context);
  Use& use = found != uses_.end() ? *found : uses_.emplace_back(Use{&own});
  use.latest = own.queued + 1;
  if (access == Access::Write) use.latest_write = use.latest;
}

}  // namespace halftone::detail
