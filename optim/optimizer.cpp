// The public optimizers: their options, checked and turned into update rules.
#include <halftone/optim/optimizer.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/device/fault.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "optim/muon.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

float not_negative(const OptimizerImpl& optimizer, const char* what, double value) {
  if (!(value >= 0 && std::isfinite(value))) {
    fail(optimizer.name(), "{} must be finite and not negative, but is {}", what, value);
  }
  return static_cast<float>(value);
}

UpdateRule sgd_rule(const OptimizerImpl& optimizer, const SgdOptions& options) {
  UpdateRule rule;
  rule.weight_decay = not_negative(optimizer, "the weight decay", options.weight_decay);
  rule.momentum = not_negative(optimizer, "the momentum", options.momentum);
  rule.nesterov = options.nesterov;
  if (options.nesterov && options.momentum == 0) fail(optimizer.name(), "nesterov needs a momentum above 0");
  return rule;
}

UpdateRule adam_rule(const OptimizerImpl& optimizer, const AdamOptions& options, Algorithm algorithm) {
  UpdateRule rule;
  rule.algorithm = algorithm;
  rule.weight_decay = not_negative(optimizer, "the weight decay",
                                   options.weight_decay.value_or(algorithm == Algorithm::AdamW ? 0.01 : 0));
  rule.eps = not_negative(optimizer, "eps", options.eps);
  for (int i = 0; i < 2; ++i) {
    const double beta = i == 0 ? options.beta1 : options.beta2;
    if (!(beta >= 0 && beta < 1)) fail(optimizer.name(), "beta{} must be in [0, 1), but is {}", i + 1, beta);
    rule.one_minus_beta[i] = static_cast<float>(1 - beta);
    rule.log_beta[i] = static_cast<float>(std::log(beta));
  }
  return rule;
}

UpdateRule muon_rule(const OptimizerImpl& optimizer, const MuonOptions& options) {
  constexpr std::int64_t kMostSteps = 100;
  if (options.ns_steps < 1 || options.ns_steps > kMostSteps)
    fail("Muon", "ns_steps must be from 1 to {}, but is {}", kMostSteps, options.ns_steps);
  UpdateRule rule = sgd_rule(optimizer, {.momentum = options.momentum, .weight_decay = options.weight_decay});
  rule.algorithm = Algorithm::Muon;
  rule.nesterov = options.nesterov;
  rule.normalizes = options.normalize;
  rule.orthogonalizing_steps = static_cast<int>(options.ns_steps);
  return rule;
}

/// `rule_of` is one of the functions above, and `extra` its further arguments.
template <class Options, class RuleOf, class... Extra>
void add_group_by(const Optimizer& optimizer, const std::vector<Tensor>& parameters, const Options& options,
                  RuleOf rule_of, Extra... extra) {
  OptimizerImpl& impl = *OptimizerImpl::of(optimizer);
  const UpdateRule rule = rule_of(impl, options, extra...);
  impl.warn_of_defaults(options.lr, rule, Options{}.lr, rule_of(impl, {}, extra...));
  impl.add_group(parameters, options.lr, rule);
}

}  // namespace

Optimizer::Optimizer(const std::string& name, const std::vector<Tensor>& parameters, const GroupOptions& options,
                     std::function<void(ParameterUpdate&)> update) {
  if (name.empty() || !update || !options.lr) fail("Optimizer", "a name, a learning rate and an update are all needed");
  impl_ = std::make_shared<OptimizerImpl>(name, std::move(update));
  UpdateRule rule;
  rule.algorithm = Algorithm::Custom;
  rule.weight_decay = not_negative(*impl_, "the weight decay", options.weight_decay.value_or(0));
  impl_->add_group(parameters, *options.lr, rule);
}

void Optimizer::zero_grad() {
  const auto call = Claim::for_call("zero_grad");
  if (const auto amp = impl_->owner(); amp && amp->keeps_gradients()) return;
  for (const Tensor& parameter : impl_->parameters()) parameter.clear_grad();
}

void Optimizer::inherit_group(const std::vector<Tensor>& parameters, const GroupOptions& options) {
  impl_->inherit_group(parameters, options);
}

void Optimizer::step() {
  const Claim stepping = impl_->claim();
  if (const auto amp = impl_->owner(); amp && amp->step_if_scaled(*impl_)) return;
  warn_if_no_gradient(impl_->name() + "::step", impl_->parameters());
  // An Amp that does not know this optimizer may have filled its parameters' gradients.
  for (const Tensor& parameter : impl_->parameters()) rescale_leaf_gradient(parameter, {});
  const Tensor used = impl_->average_over_ranks();
  impl_->apply(impl_->sum_of_squares({}, {}), {}, used);
  if (Recorder::active() == nullptr) throw_reported_fault();
}

void Optimizer::set_lr(double lr, std::size_t group) { impl_->set_lr(lr, group); }
void Optimizer::set_schedule(const Schedule& schedule) { impl_->set_schedule(schedule); }
void Optimizer::set_max_grad_norm(double max_norm) { impl_->set_max_grad_norm(max_norm); }
Tensor Optimizer::grad_norm() const { return reinterpret(impl_->decision(), DType::Float32).select(0, 0).clone(); }
double Optimizer::lr(std::size_t group) const { return impl_->lr(group); }
std::int64_t Optimizer::steps() const { return from_device<StepDecision>(impl_->decision()).steps; }
StateDict Optimizer::state_dict() const { return impl_->state_dict(); }
void Optimizer::load_state_dict(const StateDict& state) { impl_->load_state_dict(state); }

SGD::SGD(const std::vector<Tensor>& parameters, const SgdOptions& options)
    : Optimizer(std::make_shared<OptimizerImpl>("SGD")) {
  add_group(parameters, options);
}

void SGD::add_group(const std::vector<Tensor>& parameters, const SgdOptions& options) {
  add_group_by(*this, parameters, options, sgd_rule);
}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(std::make_shared<OptimizerImpl>("Adam")) {
  add_group(parameters, options);
}

void Adam::add_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group_by(*this, parameters, options, adam_rule, Algorithm::Adam);
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(std::make_shared<OptimizerImpl>("AdamW")) {
  add_group(parameters, options);
}

void AdamW::add_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group_by(*this, parameters, options, adam_rule, Algorithm::AdamW);
}

Muon::Muon(const std::vector<Tensor>& parameters, const MuonOptions& options)
    : Optimizer(std::make_shared<OptimizerImpl>("Muon")) {
  add_group(parameters, options);
}

void Muon::add_group(const std::vector<Tensor>& parameters, const MuonOptions& options) {
  for (const Tensor& parameter : parameters) require_matrix(parameter);
  add_group_by(*this, parameters, options, muon_rule);
}

void Muon::add_sgd_group(const std::vector<Tensor>& parameters, const SgdOptions& options) {
  add_group_by(*this, parameters, options, sgd_rule);
}

void Muon::add_adamw_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group_by(*this, parameters, options, adam_rule, Algorithm::AdamW);
}

}  // namespace halftone
