// An optimizer whose update is written in tensor ops. The update works on copies, and one kernel then commits them,
// which is how a skipped step, a master and stochastic rounding need no thought from its author.
#include <halftone/core/ops.h>

#include "core/fusion/describe.h"
#include "core/launch/list_launch.h"
#include "core/launch/pending.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "optim/group_launch.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

struct Commit {
  Tensor target;
  Tensor value;  ///< FP32, and laid out as the target.
};

/// Each commit is a program of its own, which fuses with the ops that make its value. The copies are then never made.
void describe_commits(ProgramBuilder& program, const GroupUpdate& shared, std::int32_t number,
                      const std::vector<Commit>& commits) {
  const Tensor skip =
      reinterpret(shared.decision, DType::Int32).select(0, offsetof(StepDecision, skip) / sizeof(std::int32_t));
  for (const auto& [target, value] : commits) {
    program.begin(target.shape());
    Term skips = program.load(skip);
    if (shared.used.defined()) {
      const Term is_unused =
          program.apply(Arithmetic::Equal, {program.load(shared.used.select(0, number)), program.constant(0.0F)});
      skips = program.apply(Arithmetic::Or, {skips, is_unused});
    }
    for (const Tensor& stored : {target, master_of(target)}) {
      if (stored.defined())
        program.store(stored, program.apply(Arithmetic::Where, {skips, program.load(stored), program.load(value)}));
    }
  }
}

}  // namespace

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
    for (auto& [target, value] : commits) {
      require_floating(name_, "result of the update", value);
      if (value.shape() != target.shape()) {
        fail(name_, "the update made {} in place of {}", text_of(value), text_of(target));
      }
      value = with_strides(value, target.strides(), DType::Float32);
      force(value);
    }
    const std::size_t first = recorded_launches();
    launch_over<Update>(
        "commit_update", commits, [&](auto& launch) { shared.bind(launch); },
        [&](auto& launch, const Commit& commit) {
          UpdatedTensor& entry = launch->append(ceil_div<int64_t>(commit.target.numel(), kPack));
          entry.elements = commit.target.numel();
          entry.number = each.number;
          launch.write(entry.parameter, commit.target);
          launch.write(entry.master, master_of(commit.target));
          launch.read(entry.grad, commit.value);
        });
    // A half parameter without a master is rounded stochastically, which only the kernel does.
    if (is_half(parameter.dtype()) && !master_of(parameter).defined()) continue;
    describe_launches(first, "commit_update",
                      [&](ProgramBuilder& program) { describe_commits(program, shared, each.number, commits); });
  }
}

Tensor OptimizerImpl::new_state(const Tensor& parameter, const Shape& shape) {
  Tensor state = shape == parameter.shape() ? new_like(parameter, DType::Float32)
                                            : new_contiguous(shape, DType::Float32, parameter.device());
  mark_use(state, Use::OptimizerState);
  return state;
}

}  // namespace halftone
