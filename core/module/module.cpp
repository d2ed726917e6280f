#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <set>

#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"

namespace halftone {

using detail::fail;
using detail::ModuleImpl;
using detail::TensorImpl;
using detail::text_of;

namespace detail {

ModuleImpl& ModuleImpl::of(const Module& module) {
  if (!module.impl_) fail("module", "a module was used after it had been moved");
  return *module.impl_;
}

void ModuleImpl::visit(const std::function<void(ModuleImpl&, const std::string&)>& visit, const std::string& prefix) {
  visit(*this, prefix);
  for (const Child& child : children) of(*child.module).visit(visit, prefix + child.name + ".");
}

void ModuleImpl::set_path(const std::string& new_path) {
  visit([](ModuleImpl& module, const std::string& prefix) { module.path = prefix.substr(0, prefix.size() - 1); },
        new_path + ".");
}

Claim ModuleImpl::claim_all(std::string_view op, Access access) {
  std::vector<Claim::Item> items;
  visit([&](ModuleImpl& module, const std::string& /*prefix*/) { items.push_back({&module, access, "this model"}); });
  return {op, std::move(items)};
}

}  // namespace detail

namespace {

/// Threads that each call eval() before they share a model take turns, and all but the first find nothing to change.
std::mutex mode_mutex;

std::vector<NamedTensor> collect(const Module& root, std::vector<NamedTensor> ModuleImpl::*list) {
  std::vector<NamedTensor> all;
  ModuleImpl::of(root).visit([&](ModuleImpl& module, const std::string& prefix) {
    for (const auto& [name, tensor] : module.*list) all.push_back({prefix + name, tensor});
  });
  return all;
}

std::vector<NamedTensor> collect_state(const Module& root) {
  std::vector<NamedTensor> all = root.named_parameters();
  for (NamedTensor& buffer : root.named_buffers()) all.push_back(std::move(buffer));
  return all;
}

void require_free_name(std::string_view op, const ModuleImpl& module, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos) fail(op, "the name \"{}\" is empty or has a dot", name);
  const auto has_it = [&](const auto& list) {
    return std::any_of(list.begin(), list.end(), [&](const auto& entry) { return entry.name == name; });
  };
  if (has_it(module.parameters) || has_it(module.buffers) || has_it(module.children)) {
    fail(op, "the name \"{}\" is already taken in this module", name);
  }
}

/// Optimizers and files walk a tensor's memory as one block.
Tensor dense_leaf(const Tensor& value) {
  if (!detail::is_dense(value)) return detail::copy_as(value, value.dtype());
  return TensorImpl::of(value).node ? value.detach() : value;
}

}  // namespace

Module::Module() : impl_(std::make_shared<ModuleImpl>()) {}
Module::~Module() = default;
Module::Module(Module&&) noexcept = default;

Tensor Module::forward(const Tensor& /*input*/) { fail("forward", "this module does not define forward(Tensor)"); }

std::vector<NamedTensor> Module::named_parameters() const { return collect(*this, &ModuleImpl::parameters); }

std::vector<NamedTensor> Module::named_buffers() const { return collect(*this, &ModuleImpl::buffers); }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> all;
  std::set<const TensorImpl*> seen;  // Two layers may share a weight.
  for (const auto& [name, tensor] : named_parameters()) {
    if (seen.insert(&TensorImpl::of(tensor)).second) all.push_back(tensor);
  }
  return all;
}

StateDict Module::state_dict() const {
  const detail::Claim claim = ModuleImpl::of(*this).claim_all("state_dict", detail::Access::Read);
  StateDict state;
  for (const auto& [name, tensor] : collect_state(*this)) {
    state[name] =
        detail::as_state_copy(is_floating(tensor.dtype()) ? detail::full_precision_copy(tensor) : tensor.clone());
  }
  return state;
}

LoadReport Module::load_state_dict(const StateDict& state, bool strict) {
  LoadReport report;
  std::vector<NamedTensor> fitting;
  const std::vector<NamedTensor> own = collect_state(*this);
  std::set<std::string> own_names;
  std::vector<std::string> problems;
  for (const auto& [name, tensor] : own) {
    own_names.insert(name);
    const auto given = state.find(name);
    if (given == state.end() || !given->second.defined()) {
      problems.push_back(name + " is missing");
      report.missing.push_back(name);
    } else if (given->second.shape() != tensor.shape()) {
      problems.push_back(fmt::format("{} has shape {} where the module has {}", name, text_of(given->second.shape()),
                                     text_of(tensor.shape())));
      report.mismatched.push_back(name);
    } else {
      fitting.push_back({name, tensor});
    }
  }
  for (const auto& [name, tensor] : state) {
    if (own_names.contains(name)) continue;
    problems.push_back(name + " is not in the module");
    report.unexpected.push_back(name);
  }
  if (strict && !problems.empty()) {
    constexpr std::size_t kMostShown = 8;
    std::string text = problems.front();
    for (std::size_t i = 1; i < std::min(problems.size(), kMostShown); ++i) text += "; " + problems[i];
    if (problems.size() > kMostShown) text += fmt::format("; and {} more", problems.size() - kMostShown);
    fail("load_state_dict", "{}", text);
  }

  const detail::Claim claim = impl_->claim_all("load_state_dict", detail::Access::Write);
  const NoGrad no_grad;
  for (const auto& [name, tensor] : fitting) detail::set_full_precision(tensor, state.at(name));
  if (impl_->policy && impl_->policy->after_load) impl_->policy->after_load();
  return report;
}

Module& Module::at(const std::string& path) {
  const std::size_t dot = path.find('.');
  std::string names;
  for (const ModuleImpl::Child& child : ModuleImpl::of(*this).children) {
    if (child.name == path.substr(0, dot))
      return dot == std::string::npos ? *child.module : child.module->at(path.substr(dot + 1));
    names += (names.empty() ? "" : ", ") + child.name;
  }
  fail("Module::at", "{} has no layer \"{}\". It has {}", impl_->path.empty() ? "the model" : impl_->path,
       path.substr(0, dot), names.empty() ? "none" : names);
}

std::vector<std::reference_wrapper<Module>> Module::children() {
  std::vector<std::reference_wrapper<Module>> all;
  for (const ModuleImpl::Child& child : ModuleImpl::of(*this).children) all.emplace_back(*child.module);
  return all;
}

void Module::apply(const std::function<void(Module&)>& function) {
  for (Module& child : children()) child.apply(function);
  function(*this);
}

void Module::zero_grad() {
  const auto call = detail::Claim::for_call("zero_grad");
  ModuleImpl::of(*this).visit([](ModuleImpl& module, const std::string& /*prefix*/) {
    const auto policy = detail::observe(module.shared_from_this(), module.policy);
    if (policy && policy->keeps_gradients && policy->keeps_gradients()) return;
    for (const auto& [name, parameter] : module.parameters) parameter.clear_grad();
  });
}

void Module::freeze(bool frozen) {
  const auto call = detail::Claim::for_call("freeze");
  const std::scoped_lock lock(mode_mutex);
  ModuleImpl::of(*this).visit([&](ModuleImpl& module, const std::string& /*prefix*/) {
    detail::assign(module.shared_from_this(), module.frozen, frozen);
    for (const auto& [name, parameter] : module.parameters) parameter.set_requires_grad(!frozen);
  });
}

void Module::train(bool training) {
  const auto call = detail::Claim::for_call(training ? "train" : "eval");
  const std::scoped_lock lock(mode_mutex);
  ModuleImpl::of(*this).visit([&](ModuleImpl& module, const std::string& /*prefix*/) {
    detail::assign(module.shared_from_this(), module.training, training);
  });
}

bool Module::is_training() const {
  const auto call = detail::Claim::for_call("is_training");
  const ModuleImpl& impl = ModuleImpl::of(*this);
  return detail::observe(impl_, impl.training) && !(impl.is_norm && detail::observe(impl_, impl.frozen));
}

void Module::set_checkpointed(bool checkpointed) {
  const auto call = detail::Claim::for_call("set_checkpointed");
  detail::assign(impl_, ModuleImpl::of(*this).checkpointed, checkpointed);
}

void Module::to(Device device) {
  detail::forbid_in_capture("Module::to", "moving a module");
  const NoGrad no_grad;
  const detail::Claim looking = ModuleImpl::of(*this).claim_all("Module::to", detail::Access::Read);
  const std::vector<NamedTensor> state = collect_state(*this);
  if (std::ranges::all_of(state, [&](const NamedTensor& each) { return each.tensor.device() == device; })) return;
  const detail::Claim moving = impl_->claim_all("Module::to", detail::Access::Write);
  for (const auto& [name, tensor] : state) {
    if (tensor.device() == device) continue;
    const Tensor master = detail::master_of(tensor);
    detail::replace_data(tensor, tensor.to(device));
    if (master.defined()) detail::set_master(tensor, master.to(device));
    TensorImpl& impl = TensorImpl::of(tensor);
    for (Tensor* own : {&impl.gradient, &impl.gradient_scale}) {
      if (own->defined()) *own = own->to(device);
    }
  }
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> child) {
  ModuleImpl& impl = ModuleImpl::of(*this);
  require_free_name("Module::add", impl, name);
  if (!child) fail("Module::add", "the module \"{}\" is null", name);
  ModuleImpl::of(*child).set_path((impl.path.empty() ? "" : impl.path + ".") + name);
  impl.children.push_back({name, std::move(child)});
  return *impl.children.back().module;
}

Tensor Module::add_parameter(const std::string& name, const Tensor& value) {
  require_free_name("add_parameter", ModuleImpl::of(*this), name);
  detail::require_floating("add_parameter", name, value);
  impl_->parameters.push_back({name, dense_leaf(value).set_requires_grad()});
  detail::mark_use(impl_->parameters.back().tensor, detail::Use::Weights);
  TensorImpl::of(impl_->parameters.back().tensor).storage->origins = detail::kFromParameters;
  return TensorImpl::as_member(impl_->parameters.back().tensor, fmt::format("parameter \"{}\"", name));
}

Tensor Module::add_buffer(const std::string& name, const Tensor& value) {
  require_free_name("add_buffer", ModuleImpl::of(*this), name);
  detail::require_defined("add_buffer", name, value);
  impl_->buffers.push_back({name, dense_leaf(value)});
  detail::mark_use(impl_->buffers.back().tensor, detail::Use::Weights);
  return TensorImpl::as_member(impl_->buffers.back().tensor, fmt::format("buffer \"{}\"", name));
}

void Module::mark_as_norm() { ModuleImpl::of(*this).is_norm = true; }

}  // namespace halftone
