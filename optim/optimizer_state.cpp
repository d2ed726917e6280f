// An optimizer's state dict. Parameters are known by their group and their place in it.
#include <halftone/core/ops.h>

#include "core/comm/replicas.h"
#include "core/io/state.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "optim/optimizer_impl.h"

namespace halftone::detail {
namespace {

std::string group_key(std::size_t group, std::string_view what) { return fmt::format("group{}.{}", group, what); }

std::string moment_key(std::size_t group, std::size_t member, int moment) {
  return group_key(group, fmt::format("parameter{}.moment{}", member, moment + 1));
}

std::string state_prefix(std::size_t group, std::size_t member) {
  return group_key(group, fmt::format("parameter{}.state.", member));
}

/// In place where it can be, because plans hold on to the table.
void replace_table(Tensor& table, const Tensor& loaded) {
  if (loaded.defined() && table.defined() && loaded.shape() == table.shape()) {
    table.copy_(loaded);
  } else {
    table = loaded;
  }
}

}  // namespace

StateDict OptimizerImpl::state_dict() const {
  const Claim reading = claim(Access::Read);
  StateDict state{{"algorithm", text_entry(name_)},
                  {"groups", integer_entry(std::ssize(groups_))},
                  {"steps", integer_entry(from_device<StepDecision>(decision_).steps)},
                  {"max_grad_norm", max_norm_.clone()}};
  if (schedule_.defined()) state["schedule"] = schedule_.clone();
  if (momenta_.defined()) state["momentum_schedule"] = momenta_.clone();
  // The device may have no room for a second copy.
  const auto on_host = [&](const Tensor& kept) { return device_ == Device::CPU ? kept.clone() : kept.to(Device::CPU); };
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    const Group& group = groups_[index];
    state[group_key(index, "lr")] = group.lr.clone();
    state[group_key(index, "updates")] = group.updates.clone();
    for (std::size_t member = 0; member < group.members.size(); ++member) {
      const auto& [parameter, moments, states] = group.members[member];
      require_fitting_moments(group.members[member]);
      for (int i = 0; i < 2; ++i) {
        if (moments[i].defined()) state[moment_key(index, member, i)] = on_host(gather_whole(parameter, moments[i]));
      }
      for (const auto& [name, kept] : states) state[state_prefix(index, member) + name] = on_host(kept.values);
    }
  }
  return state;
}

void OptimizerImpl::load_state_dict(const StateDict& state) {
  const Claim changing = claim();
  const std::string op = name_ + "::load_state_dict";
  forbid_in_capture(op, "loading");
  if (const std::string algorithm = read_text(op, state, "algorithm"); algorithm != name_)
    fail(op, "the state is that of {}", algorithm);
  if (const int64_t groups = read_count(op, state, "groups"); groups != std::ssize(groups_)) {
    fail(op, "the state has {} groups, and the optimizer {}", groups, groups_.size());
  }
  StepDecision decision;
  decision.steps = read_count(op, state, "steps");
  Tensor schedule;
  if (state.contains("schedule")) {
    schedule = read_entry(op, state, "schedule", {greater<int64_t>(state.at("schedule").numel(), 1)});
    schedule = copy_as(schedule.to(device_), DType::Float32);
  }
  Tensor momenta;
  if (schedule.defined() && state.contains("momentum_schedule")) {
    momenta = copy_as(read_entry(op, state, "momentum_schedule", schedule.shape()).to(device_), DType::Float32);
  }

  // Everything is checked before anything changes.
  std::vector<std::pair<Tensor*, Tensor>> copies{{&max_norm_, read_entry(op, state, "max_grad_norm", {})}};
  std::vector<std::tuple<Member*, std::string, Tensor>> new_states;
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    Group& group = groups_[index];
    copies.emplace_back(&group.lr, read_entry(op, state, group_key(index, "lr"), {}));
    copies.emplace_back(&group.updates, read_entry(op, state, group_key(index, "updates"), group.updates.shape()));
    for (std::size_t number = 0; number < group.members.size(); ++number) {
      Member& member = group.members[number];
      require_fitting_moments(member);
      for (int i = 0; i < 2; ++i) {
        const std::string key = moment_key(index, number, i);
        if (state.contains(key)) {
          const Tensor& saved = read_entry(op, state, key, member.parameter.shape());
          if (!member.moments[i].defined()) member.moments[i] = new_moment(member.parameter);
          copies.emplace_back(&member.moments[i], part_of_value(member.parameter, saved));
        } else if (member.moments[i].defined()) {
          copies.emplace_back(&member.moments[i], zeros({}, {.device = device_}));
        }
      }
      const std::string prefix = state_prefix(index, number);
      for (auto& [name, kept] : member.states) {
        const bool is_saved = state.contains(prefix + name);
        copies.emplace_back(&kept.values, is_saved ? read_entry(op, state, prefix + name, kept.values.shape())
                                                   : full({}, kept.initial));
      }
      for (auto saved = state.lower_bound(prefix); saved != state.end() && saved->first.starts_with(prefix); ++saved) {
        const std::string name = saved->first.substr(prefix.size());
        require_floating(op, saved->first, saved->second);
        if (!member.states.contains(name)) new_states.emplace_back(&member, name, saved->second);
      }
    }
  }
  for (const auto& [member, name, saved] : new_states) {
    member->states[name].values = new_state(member->parameter, saved.shape()).copy_(saved.detach());
  }
  // In place, because plans hold on to these tensors.
  for (const auto& [target, source] : copies) target->copy_(source);
  write_from_host(decision_, &decision);
  replace_table(schedule_, schedule);
  replace_table(momenta_, momenta);
}

}  // namespace halftone::detail
