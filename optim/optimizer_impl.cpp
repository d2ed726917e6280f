#include "optim/optimizer_impl.h"

#include <halftone/core/ops.h>

#include <algorithm>
#include <set>

#include "core/autograd/tape.h"
#include "core/comm/replicas.h"
#include "core/launch/list_launch.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "core/ops/reduce.h"
#include "optim/muon.h"

namespace halftone::detail {
namespace {

int64_t packs_of(const Tensor& tensor) { return ceil_div<int64_t>(tensor.numel(), kPack); }

/// Attached to a parameter by the latest optimizer that was given it.
struct UpdatedBy {
  std::weak_ptr<OptimizerImpl> optimizer;
};

int moment_count(const UpdateRule& rule, bool schedules_momentum) {
  switch (rule.algorithm) {
    case Algorithm::Sgd: return rule.momentum != 0 || schedules_momentum ? 1 : 0;
    case Algorithm::Adam:
    case Algorithm::AdamW: return 2;
    case Algorithm::Muon: return 1;
    case Algorithm::Custom: return 0;
  }
  __builtin_unreachable();
}

void require_rate(std::string_view op, double lr) {
  if (!(lr >= 0 && std::isfinite(lr))) fail(op, "the learning rate must be finite and not negative, but is {}", lr);
}

}  // namespace

void OptimizerImpl::add_group(const std::vector<Tensor>& parameters, double lr, const UpdateRule& rule) {
  forbid_in_capture(name_, "adding parameters to an optimizer");
  require_rate(name_, lr);
  const Claim changing = claim();
  if (parameters.empty()) fail(name_, "the list of parameters is empty");
  std::vector<Tensor> all = this->parameters();
  all.insert(all.end(), parameters.begin(), parameters.end());
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : all) {
    require_floating(name_, "parameter", parameter);
    const TensorImpl& impl = TensorImpl::of(parameter);
    if (impl.node) fail(name_, "the parameter {} is the result of {}, not a leaf", text_of(parameter), impl.node->name);
    if (!is_dense(parameter)) fail(name_, "the parameter {} is a view with gaps or overlaps", text_of(parameter));
    if (!seen.insert(&impl).second) fail(name_, "the parameter {} is listed twice", text_of(parameter));
  }
  require_same_device(name_, all);

  if (groups_.empty()) {
    device_ = all.front().device();
    decision_ = to_device(StepDecision{}, device_);
    max_norm_ = full({}, INFINITY, {.device = device_});
  }
  Group group{
      {}, rule, full({}, lr, {.device = device_}), zeros({std::ssize(parameters)}, {DType::Int64, device_}), lr};
  for (const Tensor& parameter : parameters) {
    group.members.push_back({parameter, {}});
    TensorImpl::of(parameter).attach(std::make_shared<UpdatedBy>(UpdatedBy{weak_from_this()}));
  }
  groups_.push_back(std::move(group));
  group_count_ = groups_.size();
}

void OptimizerImpl::warn_of_defaults(double lr, const UpdateRule& rule, double default_lr,
                                     const UpdateRule& default_rule) const {
  if (groups_.empty() || groups_.front().rule.algorithm != rule.algorithm) return;
  std::string names = lr == default_lr && groups_.front().first_lr != lr ? "lr" : "";
  const auto compare = [&](const char* name, const auto& field) {
    const bool is_lost = field(rule) == field(default_rule) && field(groups_.front().rule) != field(rule);
    if (is_lost) names += (names.empty() ? "" : ", ") + std::string(name);
  };
  compare("momentum", std::mem_fn(&UpdateRule::momentum));
  compare("nesterov", std::mem_fn(&UpdateRule::nesterov));
  compare("beta1", [](const UpdateRule& each) { return each.one_minus_beta[0]; });
  compare("beta2", [](const UpdateRule& each) { return each.one_minus_beta[1]; });
  compare("eps", std::mem_fn(&UpdateRule::eps));
  // A group without decay is the usual reason for adding one.
  if (rule.weight_decay != 0) compare("weight_decay", std::mem_fn(&UpdateRule::weight_decay));
  if (names.empty()) return;
  warn(name_ + "::add_group",
       fmt::format("the new group takes the default {}, where PyTorch would take the first group's. To inherit them, "
                   "write inherit_group(parameters, {{.weight_decay = 0}}), say",
                   names));
}

void OptimizerImpl::inherit_group(const std::vector<Tensor>& parameters, const GroupOptions& options) {
  forbid_in_capture(name_, "adding parameters to an optimizer");
  UpdateRule rule = groups_.front().rule;
  rule.weight_decay = static_cast<float>(options.weight_decay.value_or(rule.weight_decay));
  if (!(rule.weight_decay >= 0 && std::isfinite(rule.weight_decay))) {
    fail(name_, "the weight decay must be finite and not negative, but is {}", rule.weight_decay);
  }
  if (rule.algorithm == Algorithm::Muon) std::ranges::for_each(parameters, require_matrix);
  add_group(parameters, options.lr ? *options.lr : base_lr(0), rule);
}

std::shared_ptr<StepOwner> OptimizerImpl::owner() {
  const auto link = observe(shared_from_this(), owner_);
  return link ? link->lock() : nullptr;
}

void OptimizerImpl::set_owner(const std::shared_ptr<StepOwner>& owner) {
  assign(shared_from_this(), owner_, std::make_shared<const std::weak_ptr<StepOwner>>(owner));
}

std::shared_ptr<OptimizerImpl> OptimizerImpl::updater_of(const Tensor& parameter) {
  const auto mark = TensorImpl::of(parameter).attached<UpdatedBy>();
  return mark ? mark->optimizer.lock() : nullptr;
}

bool OptimizerImpl::is_trained_by_an_amp(const Tensor& parameter) {
  const auto optimizer = updater_of(parameter);
  return optimizer && optimizer->owner();
}

std::vector<Tensor> OptimizerImpl::parameters() {
  const Claim reading = claim(Access::Read);
  observe(shared_from_this(), group_count_);
  std::vector<Tensor> all;
  for (const Group& group : groups_) {
    for (const Member& member : group.members) all.push_back(member.parameter);
  }
  return all;
}

Tensor OptimizerImpl::average_over_ranks() {
  const NoGrad no_grad;
  const std::vector<Tensor> all = parameters();
  Replicas* replicas = replicas_of(name_, all);
  return replicas != nullptr ? replicas->average_gradients(all) : Tensor();
}

Tensor OptimizerImpl::sum_of_squares(const Tensor& unscale, const std::vector<Tensor>& must_be_finite) {
  const NoGrad no_grad;
  std::vector<std::pair<Tensor, float>> measured;
  for (const Tensor& parameter : parameters()) {
    if (parameter.device() != device_) {
      fail(name_, "the parameter {} was moved to {} after the optimizer was built on {}", text_of(parameter),
           name_of(parameter.device()), name_of(device_));
    }
    if (leaf_gradient(parameter).defined()) measured.emplace_back(leaf_gradient(parameter), 1);
  }
  for (const Tensor& tensor : must_be_finite) measured.emplace_back(tensor, 0);
  return weighted_squares(measured, unscale, device_);
}

void warn_if_no_gradient(std::string_view op, const std::vector<Tensor>& parameters) {
  if (std::ranges::any_of(parameters, [](const Tensor& each) { return leaf_gradient(each).defined(); })) return;
  warn(op,
       "no parameter has a gradient, so this step trains nothing. Check that the optimizer was built on the model that "
       "computed the loss, that this is not frozen, and that no zero_grad() comes between backward and step. One Amp's "
       "backward skips what another Amp trains, so for one loss give both optimizers to one Amp");
}

Tensor weighted_squares(const std::vector<std::pair<Tensor, float>>& measured, const Tensor& unscale, Device device) {
  const auto chunks_of = [](const Tensor& tensor) { return ceil_div(tensor.numel(), SumSquares::length); };
  int64_t chunks = 0;
  for (const auto& [tensor, weight] : measured) chunks += chunks_of(tensor);
  const Tensor chunk_sums = new_contiguous({chunks}, DType::Float32, device);
  int64_t done = 0;
  launch_over<SumSquares>(
      "gradient_squares", measured,
      [&](auto& launch) {
        launch.read(launch->unscale, unscale);
        launch.write(launch->chunk_sums, chunk_sums.slice(0, done, chunks));
      },
      [&](auto& launch, const std::pair<Tensor, float>& item) {
        MeasuredTensor& entry = launch->append(chunks_of(item.first));
        entry.elements = item.first.numel();
        entry.weight = item.second;
        launch.read(entry.values, item.first);
        done += chunks_of(item.first);
      });
  return sum_to(chunk_sums, {});
}

Tensor OptimizerImpl::new_moment(const Tensor& parameter) {
  Tensor moment = new_like(own_part(parameter, parameter), DType::Float32).fill_(0);
  mark_use(moment, Use::OptimizerState);
  return moment;
}

void OptimizerImpl::require_fitting_moments(const Member& member) const {
  const Tensor& moment = member.moments[0];
  if (moment.defined() && moment.shape() != own_part(member.parameter, member.parameter).shape()) {
    fail(name_, "the model was sharded after this optimizer had state. Distribute it before the first step or load");
  }
}

void OptimizerImpl::update(std::size_t group_index, const Tensor& used) {
  Group& group = groups_[group_index];
  const int moments = moment_count(group.rule, observe(shared_from_this(), momenta_).defined());
  std::vector<UpdatedMember> active;
  for (std::int32_t number = 0; number < std::ssize(group.members); ++number) {
    Member& member = group.members[number];
    if (!leaf_gradient(member.parameter).defined()) continue;
    active.push_back({number, member.parameter, {}});
    for (int i = 0; i < moments; ++i) {
      const RunNow once;
      if (!member.moments[i].defined()) member.moments[i] = new_moment(member.parameter);
      active.back().moments[i] = member.moments[i];
    }
    require_fitting_moments(member);
  }

  const GroupUpdate shared{group.rule, group_index, decision_, group.lr, used};
  const auto update_elements = [&](std::string_view name) {
    launch_over<Update>(
        name, active,
        [&](auto& launch) {
          shared.bind(launch);
          launch.read(launch->updates, group.updates);
        },
        [](auto& launch, const UpdatedMember& member) {
          member.bind(launch, launch->append(packs_of(own_part(member.parameter, member.parameter))));
        });
  };
  const auto count_updates = [&] {
    launch_over<CountUpdates>(
        "count_updates", active,
        [&](auto& launch) {
          launch.read(launch->decision, decision_);
          launch.read(launch->used, used);
          launch.write(launch->updates, group.updates);
        },
        [](auto& launch, const UpdatedMember& member) { launch->append(1) = member.number; });
  };
  switch (group.rule.algorithm) {
    case Algorithm::Sgd: return update_elements("sgd");
    case Algorithm::Adam:
    case Algorithm::AdamW: count_updates(); return update_elements("adam");
    case Algorithm::Muon: return update_with_muon(shared, std::move(active));
    case Algorithm::Custom: count_updates(); return update_by_function(shared, active);
  }
}

void OptimizerImpl::add_follower(const std::shared_ptr<StepFollower>& follower) {
  const Claim changing = claim();
  followers_.push_back(follower);
  follower_count_ = followers_.size();
}

void OptimizerImpl::apply(const Tensor& squares, const Tensor& unscale, const Tensor& used) {
  const NoGrad no_grad;
  const Tensor schedule = observe(shared_from_this(), schedule_);
  Launch<Decide> decide("decide_step");
  decide.read(decide->sum_of_squares, squares);
  decide.read(decide->unscale, unscale);
  decide.read(decide->max_norm, max_norm_);
  decide.read(decide->schedule, schedule);
  decide.read(decide->momenta, observe(shared_from_this(), momenta_));
  decide->schedule_length = schedule.defined() ? schedule.numel() : 0;
  decide.write(decide->decision, decision_);
  decide.run();
  int64_t first = 0;
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    update(index, used.defined() ? used.slice(0, first, used.numel()) : used);
    first += std::ssize(groups_[index].members);
  }
  const std::vector<Tensor> all = parameters();
  if (used.defined()) {
    std::vector<Tensor> trained = all;
    std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
    replicas_of(name_, all)->share_updates(trained);
  }
  for (const Tensor& parameter : all) parameter.clear_grad();
  observe(shared_from_this(), follower_count_);
  for (const auto& follower : followers_) {
    if (const auto alive = follower.lock()) alive->follow(decision_);
  }
}

OptimizerImpl::Group& OptimizerImpl::group_at(std::string_view op, std::size_t index) {
  if (index >= groups_.size()) fail(op, "there is no group {} among {}", index, groups_.size());
  return groups_[index];
}

void OptimizerImpl::set_lr(double lr, std::size_t group) {
  require_rate("set_lr", lr);
  if (Recorder::active() != nullptr) {
    warn("set_lr",
         "inside a captured step, every replay sets the rate that was computed while it was recorded. Call set_lr "
         "between the steps, or use set_schedule");
  }
  const Claim changing = claim();
  group_at("set_lr", group).lr.fill_(lr);
}

double OptimizerImpl::base_lr(std::size_t group) { return group_at("lr", group).lr.item<double>(); }

double OptimizerImpl::lr(std::size_t group, int64_t steps_ago) {
  const Claim reading = claim(Access::Read);
  const double base = base_lr(group);
  if (!schedule_.defined()) return base;
  const int64_t step = greater<int64_t>(from_device<StepDecision>(decision_).steps - steps_ago, 0);
  return base * schedule_.select(0, lesser(step, schedule_.numel() - 1)).item<double>();
}

void OptimizerImpl::set_schedule(const Schedule& schedule) {
  forbid_in_capture("set_schedule", "setting a schedule");
  const Claim changing = claim();
  schedule_ = tensor(schedule.factors(), {.device = device_});
  momenta_ = schedule.momenta_.empty() ? Tensor() : tensor(schedule.momenta_, {.device = device_});
}

void OptimizerImpl::set_max_grad_norm(double max_norm) {
  if (!(max_norm > 0)) fail("set_max_grad_norm", "the norm must be positive, but is {}", max_norm);
  max_norm_.fill_(max_norm);
}

void accumulate_gradients(const std::vector<Tensor>& parameters, const std::vector<Tensor>& earlier,
                          const Tensor& shares) {
  // The last layers' gradients are ready first, and their buckets may be waiting for these sums.
  const ScopedValue early(launching_early(), true);
  std::vector<std::size_t> active;
  for (std::size_t index = parameters.size(); index-- > 0;) {
    if (earlier[index].defined() || leaf_gradient(parameters[index]).defined()) active.push_back(index);
  }
  launch_over<Accumulate>(
      "accumulate", active, [&](auto& launch) { launch.read(launch->shares, shares); },
      [&](auto& launch, std::size_t index) {
        const Tensor& parameter = parameters[index];
        const bool in_place = earlier[index].defined() && earlier[index].dtype() == DType::Float32;
        const Tensor total = in_place ? earlier[index] : new_like(parameter, DType::Float32);
        AccumulatedTensor& entry = launch->append(packs_of(parameter));
        entry.elements = parameter.numel();
        launch.read(entry.earlier, earlier[index]);
        launch.read(entry.later, leaf_gradient(parameter));
        launch.write(entry.total, total);
        set_leaf_gradient(parameter, total);
      });
}

}  // namespace halftone::detail
