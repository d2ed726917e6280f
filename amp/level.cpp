#include "amp/level.h"

#include "core/comm/replicas.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"

namespace halftone {
namespace detail {
namespace {

void convert(const Tensor& parameter, DType dtype, bool keeps_master) {
  TensorImpl& impl = TensorImpl::of(parameter);
  const bool has_master = is_half(dtype) && keeps_master;
  if (impl.dtype == dtype && impl.master.defined() == has_master) return;
  const Tensor value = full_precision_copy(parameter);
  replace_data(parameter, with_dtype(value, dtype));
  impl.master = has_master ? kept_part(parameter, value) : Tensor();
  mark_use(impl.master, Use::Masters);
}

std::shared_ptr<const CastPolicy> with_new_id(CastPolicy policy) {
  static std::uint64_t policies = 0;
  policy.id = ++policies;
  return std::make_shared<const CastPolicy>(std::move(policy));
}

}  // namespace

bool uses_half(Level level, const AmpOptions& options) {
  return level != Level::O0 || options.half_weights.value_or(false);
}

bool keep_in_float(ModuleImpl& module) {
  if (!module.policy || module.policy->widens_input) return false;
  CastPolicy policy = *module.policy;
  policy.half.reset();
  policy.overrides.clear();
  policy.widens_input = true;
  const auto shared = with_new_id(std::move(policy));
  module.visit([&](ModuleImpl& each, const std::string& /*prefix*/) {
    each.policy = shared;
    for (const auto& [name, parameter] : each.parameters) convert(parameter, DType::Float32, false);
  });
  return true;
}

void apply_level(const Models& models, Level level, const AmpOptions& options, CastPolicy policy) {
  forbid_in_capture("Amp", "changing a model's precision");
  if (!is_half(options.half)) fail("Amp", "the half type must be fp16 or bf16, but is {}", name_of(options.half));
  const bool half_weights = options.half_weights.value_or(level >= Level::O2);
  const bool float_norms = options.float_norms.value_or(level != Level::O3);
  const bool master_weights = options.master_weights.value_or(level != Level::O3);

  std::vector<ModuleImpl*> float_layers;
  for (const std::string& path : options.float_layers) {
    float_layers.push_back(models.find(path));
    if (float_layers.back() == nullptr) fail("Amp", "float_layers names \"{}\", but the model has no such layer", path);
  }

  policy.half = uses_half(level, options) ? std::optional(options.half) : std::nullopt;
  policy.widens_input = false;
  policy.overrides = options.casts;
  const auto shared = with_new_id(std::move(policy));
  models.visit([&](ModuleImpl& module) {
    module.policy = shared;
    const bool is_float = !half_weights || (module.is_norm && float_norms);
    for (const auto& [name, parameter] : module.parameters) {
      convert(parameter, is_float ? DType::Float32 : options.half, master_weights);
    }
  });
  for (ModuleImpl* layer : float_layers) keep_in_float(*layer);
}

}  // namespace detail

void set_precision(Module& model, Level level, const AmpOptions& options) {
  // A part of a model that is being trained keeps its ties to the Amp.
  const auto& present = detail::ModuleImpl::of(model).policy;
  detail::apply_level(detail::Models({model}), level, options, present ? *present : detail::CastPolicy{});
}

}  // namespace halftone
