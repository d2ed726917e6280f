#include "amp/level.h"

#include "core/comm/replicas.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"

namespace halftone {
namespace detail {
namespace {

void convert(const Tensor& parameter, DType dtype, bool keeps_master, const CastPolicy& policy) {
  TensorImpl::of(parameter).storage->origins = kFromParameters | (widens_exp(policy) ? kFromMixedPrecision : 0);
  const bool has_master = is_half(dtype) && keeps_master;
  if (parameter.dtype() == dtype && master_of(parameter).defined() == has_master) return;
  const Tensor value = full_precision_copy(parameter);
  replace_data(parameter, with_dtype(value, dtype));
  set_master(parameter, has_master ? kept_part(parameter, value) : Tensor());
}

std::shared_ptr<const CastPolicy> with_new_id(CastPolicy policy) {
  static std::atomic<std::uint64_t> policies = 0;
  policy.id = ++policies;
  return std::make_shared<const CastPolicy>(std::move(policy));
}

struct LevelRules {
  bool half_ops;
  bool half_weights;
  bool float_norms;
  bool master_weights;
};

LevelRules rules_of(Level level) {
  switch (level) {
    case Level::O0: return {false, false, true, true};
    case Level::O1: return {true, false, true, true};
    case Level::O2: return {true, true, true, true};
    case Level::O3: return {true, true, false, false};
  }
  fail("Amp", "there is no level {}", static_cast<int>(level));
}

}  // namespace

bool uses_half(Level level, const AmpOptions& options) {
  return rules_of(level).half_ops || options.half_weights.value_or(false);
}

bool keep_in_float(ModuleImpl& module) {
  if (!module.policy || module.policy->widens_input) return false;
  const Claim claim = module.claim_all("Amp", Access::Write);
  CastPolicy policy = *module.policy;
  policy.half.reset();
  policy.overrides.clear();
  policy.widens_input = true;
  const auto shared = with_new_id(std::move(policy));
  module.visit([&](ModuleImpl& each, const std::string& /*prefix*/) {
    each.policy = shared;
    for (const auto& [name, parameter] : each.parameters) convert(parameter, DType::Float32, false, *shared);
  });
  return true;
}

void apply_level(const Models& models, Level level, const AmpOptions& options, CastPolicy policy) {
  forbid_in_capture("Amp", "changing a model's precision");
  if (!is_half(options.half)) fail("Amp", "the half type must be fp16 or bf16, but is {}", name_of(options.half));
  const bool half_weights = options.half_weights.value_or(rules_of(level).half_weights);
  const bool float_norms = options.float_norms.value_or(rules_of(level).float_norms);
  const bool master_weights = options.master_weights.value_or(rules_of(level).master_weights);

  std::vector<Claim::Item> modules;
  models.visit([&](const ModuleImpl& module) { modules.push_back({&module, Access::Write, "this model"}); });
  const Claim claim("Amp", std::move(modules));

  std::vector<ModuleImpl*> float_layers;
  for (const std::string& path : options.float_layers) {
    float_layers.push_back(models.find(path));
    if (float_layers.back() == nullptr) fail("Amp", "float_layers names \"{}\", but the model has no such layer", path);
  }

  policy.half = uses_half(level, options) ? std::optional(options.half) : std::nullopt;
  if (!options.fp8) policy.fp8.reset();
  policy.widens_input = false;
  policy.overrides = options.casts;
  const auto shared = with_new_id(std::move(policy));
  models.visit([&](ModuleImpl& module) {
    module.policy = shared;
    const bool is_float = !half_weights || (module.is_norm && float_norms);
    for (const auto& [name, parameter] : module.parameters) {
      convert(parameter, is_float ? DType::Float32 : options.half, master_weights, *shared);
    }
  });
  for (ModuleImpl* layer : float_layers) keep_in_float(*layer);
}

}  // namespace detail

void set_precision(Module& model, Level level, const AmpOptions& options) {
  const auto call = detail::Claim::for_call("set_precision");
  // A part of a model that is being trained keeps its ties to the Amp.
  detail::ModuleImpl& module = detail::ModuleImpl::of(model);
  const auto present = detail::observe(module.shared_from_this(), module.policy);
  if (options.fp8 && (!present || present->fp8.expired()))
    detail::warn("set_precision", "fp8 has no effect here, because only an Amp that is made with it turns it on");
  detail::apply_level(detail::Models({model}), level, options, present ? *present : detail::CastPolicy{});
}

}  // namespace halftone
