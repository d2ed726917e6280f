// An optimizer whose update is written in tensor ops. The update works on copies, and one kernel then commits them,
// which is how a skipped step, a master and stochastic rounding need no thought from its author.
#include <halftone/core/ops.h>

#include "core/launch/list_launch.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "optim/group_launch.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor& ParameterUpdate::state(const std::string& name, double initial) { return state(name, shape_, initial); }

Tensor& ParameterUpdate::state(const std::string& name, const Shape& shape, double initial) {
  if (const auto known = working_.find(name); known != working_.end()) return known->second;
  return working_[name] = stored_(name, shape, initial).clone();
}

void OptimizerImpl::update_by_function(const GroupUpdate& shared, const std::vector<UpdatedMember>& active) {
  Group& group = groups_[shared.index];
  const auto decided = [&](std::size_t offset) {
    return reinterpret(decision_, DType::Float32).select(0, static_cast<int64_t>(offset / sizeof(float)));
  };
  const Tensor rate = group.lr * decided(offsetof(StepDecision, lr_factor));
  const Tensor counts = group.updates.to(DType::Float32);
  struct Commit {
    Tensor target;
    Tensor value;
  };
  for (const UpdatedMember& each : active) {
    const Tensor& parameter = each.parameter;
    if (is_sharded(parameter)) fail(name_, "its update needs whole parameters, so its state cannot be sharded");
    auto& states = group.members[each.number].states;
    ParameterUpdate update;
    update.weight = full_precision_copy(parameter);
    update.grad = leaf_gradient(parameter).to(DType::Float32) * decided(offsetof(StepDecision, multiplier));
    update.lr = rate.clone();
    update.step = counts.select(0, each.number);
    if (observe(shared_from_this(), momenta_).defined())
      update.momentum = decided(offsetof(StepDecision, momentum)).clone();
    update.weight_decay = group.rule.weight_decay;
    update.group = shared.index;
    update.shape_ = parameter.shape();
    update.stored_ = [&](const std::string& name, const Shape& shape, double initial) {
      const RunNow once;
      NamedState& state = states[name];
      if (!state.values.defined()) state.values = new_state(parameter, shape).fill_(initial);
      if (state.values.shape() != shape)
        fail(name_, "the state {} is {}, but is asked for as {}", name, text_of(state.values), text_of(shape));
      state.initial = initial;
      return state.values;
    };
    function_(update);

    std::vector<Commit> commits{{parameter, update.weight}};
    for (const auto& [name, value] : update.working_) commits.push_back({states.at(name).values, value});
    launch_over<Update>(
        "commit_update", commits, [&](auto& launch) { shared.bind(launch); },
        [&](auto& launch, const Commit& commit) {
          require_floating(name_, "result of the update", commit.value);
          if (commit.value.shape() != commit.target.shape()) {
            fail(name_, "the update made {} in place of {}", text_of(commit.value), text_of(commit.target));
          }
          UpdatedTensor& entry = launch->append(ceil_div<int64_t>(commit.target.numel(), kPack));
          entry.elements = commit.target.numel();
          entry.number = each.number;
          launch.write(entry.parameter, commit.target);
          launch.write(entry.master, master_of(commit.target));
          launch.read(entry.grad, with_strides(commit.value, commit.target.strides(), DType::Float32));
        });
  }
}

Tensor OptimizerImpl::new_state(const Tensor& parameter, const Shape& shape) {
  Tensor state = shape == parameter.shape() ? new_like(parameter, DType::Float32)
                                            : new_contiguous(shape, DType::Float32, parameter.device());
  mark_use(state, Use::OptimizerState);
  return state;
}

}  // namespace halftone
