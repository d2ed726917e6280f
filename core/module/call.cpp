// Running a module: its frame, its hooks, and taking the results of layers inside it.
#include <halftone/core/autograd.h>

#include <algorithm>

#include "core/launch/pending.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// Thrown through the model once features() has all that it came for.
struct FeaturesAreComplete {};

/// Set by operator() for the Scope that it is about to open.
thread_local const Module* module_that_runs_hooks = nullptr;

std::uint64_t segment_for(bool is_checkpointed) {
  static std::atomic<std::uint64_t> segments = 0;
  return is_checkpointed && current_segment() == 0 ? ++segments : current_segment();
}

}  // namespace

const ModuleFrame*& ModuleFrame::innermost() {
  thread_local const ModuleFrame* frame = nullptr;
  return frame;
}

OutputTap*& OutputTap::active() {
  thread_local OutputTap* tap = nullptr;
  return tap;
}

ModuleFrame::ModuleFrame(const std::shared_ptr<ModuleImpl>& module)
    : policy(observe(module, module->policy)),
      began_with_grad(grad_enabled()),
      module_(module.get()),
      reading_("forward", module.get(), Access::Read, "this model"),
      layer_(current_layer(), module->path),
      segment_(current_segment(), segment_for(observe(module, module->checkpointed))) {
  // Training changes running statistics and gradients, so it takes the module for one thread.
  if (module->training && !module->frozen) training_.emplace("forward", module.get(), Access::Write, "this model");
  if (!policy && outer_ != nullptr) policy = outer_->policy;
  innermost() = this;
}

ModuleFrame::~ModuleFrame() { innermost() = outer_; }

Module::Scope::Scope(const Module& module) {
  const auto call = Claim::for_call("forward");
  const ModuleImpl& impl = ModuleImpl::of(module);
  const bool runs_hooks = std::exchange(module_that_runs_hooks, nullptr) == &module;
  const auto policy = observe(module.impl_, impl.policy);
  if (policy && policy->before_forward && grad_enabled()) policy->before_forward(module.is_training());
  frame_ = std::make_unique<ModuleFrame>(module.impl_);
  if (!runs_hooks && !frame_->is_nested_in_itself() && observe(module.impl_, impl.hooks)) {
    warn("register_forward_hook", "this module was not called with one tensor, so its hooks do not run");
  }
}

Module::Scope::~Scope() = default;

Tensor Module::operator()(const Tensor& input) {
  module_that_runs_hooks = this;
  const Scope scope(*this);
  const auto& policy = impl_->policy;
  const bool widens = policy && policy->widens_input && input.defined() && is_half(input.dtype());
  Tensor output = forward(widens ? input.to(DType::Float32) : input);
  if (!output.defined()) return output;
  if (policy && widens_exp(*policy) && is_half(output.dtype()) && (origins_of(output) & kFromMixedPrecision) == 0) {
    const bool is_input = input.defined() && TensorImpl::of(input).storage == TensorImpl::of(output).storage;
    if (!is_input) TensorImpl::of(output).storage->origins |= kFromMixedPrecision;
  }
  const OutputTap* tap = OutputTap::active();
  if (const auto hooks = observe(impl_, impl_->hooks); hooks && (tap == nullptr || tap->runs_hooks)) {
    // Computed now, so that no later op fuses with it, and its gradient can be asked for.
    force(output);
    for (const auto& [number, hook] : *hooks) {
      if (Tensor replacement = hook(*this, input, output); replacement.defined()) output = std::move(replacement);
    }
  }
  if (tap != nullptr) tap->take(*this, output);
  return output;
}

HookHandle Module::register_forward_hook(ForwardHook hook) {
  const auto call = Claim::for_call("register_forward_hook");
  static std::atomic<std::uint64_t> registered = 0;
  if (!hook) fail("register_forward_hook", "the hook is empty");
  const auto present = observe(impl_, ModuleImpl::of(*this).hooks);
  ModuleImpl::Hooks hooks = present ? *present : ModuleImpl::Hooks{};
  const std::uint64_t number = ++registered;
  hooks[number] = std::move(hook);
  assign(impl_, impl_->hooks, std::make_shared<const ModuleImpl::Hooks>(std::move(hooks)));
  return {impl_, number};
}

void HookHandle::remove() const {
  const auto call = Claim::for_call("HookHandle::remove");
  const auto module = module_.lock();
  const auto present = module ? observe(module, module->hooks) : nullptr;
  if (!present) return;
  ModuleImpl::Hooks hooks = *present;
  hooks.erase(number_);
  const auto rest = std::make_shared<const ModuleImpl::Hooks>(std::move(hooks));
  assign(module, module->hooks, rest->empty() ? nullptr : rest);
}

std::vector<Tensor> Module::features(const Tensor& input, const std::vector<std::string>& layers) {
  std::vector<const Module*> wanted;
  wanted.reserve(layers.size());
  for (const std::string& path : layers) wanted.push_back(&at(path));
  std::vector<Tensor> maps(layers.size());
  const auto first_missing = [&] { return std::ranges::find(maps, false, &Tensor::defined) - maps.begin(); };
  const OutputTap* outer = OutputTap::active();
  OutputTap tap{[&](const Module& module, const Tensor& output) {
                  if (outer != nullptr) outer->take(module, output);
                  for (std::size_t index = 0; index < wanted.size(); ++index) {
                    if (wanted[index] == &module && !maps[index].defined()) maps[index] = output;
                  }
                  if (first_missing() == std::ssize(maps)) throw FeaturesAreComplete{};
                },
                outer == nullptr || outer->runs_hooks};
  try {
    const ScopedValue listening(OutputTap::active(), &tap);
    if (!maps.empty()) (*this)(input);
  } catch (const FeaturesAreComplete&) {
    // It may be an outer call's.
    if (first_missing() < std::ssize(maps)) throw;
  }
  if (first_missing() < std::ssize(maps)) {
    fail("features", "the layer \"{}\" was not called with one tensor", layers[first_missing()]);
  }
  return maps;
}

}  // namespace halftone
