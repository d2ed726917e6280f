#include "amp/level.h"

#include "core/module_impl.h"
#include "core/ops/copy.h"
#include "core/recorder.h"

namespace halftone {
namespace detail {
namespace {

void convert(const Tensor& parameter, DType dtype, bool keeps_master) {
  TensorImpl& impl = TensorImpl::of(parameter);
  const bool has_master = is_half(dtype) && keeps_master;
  if (impl.dtype == dtype && impl.master.defined() == has_master) return;
  const Tensor value = full_precision_copy(parameter);
  replace_data(parameter, with_dtype(value, dtype));
  impl.master = has_master ? value : Tensor();
}

}  // namespace

bool uses_half(Level level, const AmpOptions& options) {
  return level != Level::O0 || options.half_weights.value_or(false);
}

void apply_level(Module& model, Level level, const AmpOptions& options, CastPolicy policy) {
  forbid_in_capture("Amp", "changing a model's precision");
  if (!is_half(options.half)) fail("Amp", "the half type must be fp16 or bf16, but is {}", name_of(options.half));
  const bool half_weights = options.half_weights.value_or(level >= Level::O2);
  const bool float_norms = options.float_norms.value_or(level != Level::O3);
  const bool master_weights = options.master_weights.value_or(level != Level::O3);

  static std::uint64_t policies = 0;
  policy.id = ++policies;
  if (uses_half(level, options)) policy.half = options.half;
  policy.overrides = options.casts;
  const auto shared = std::make_shared<const CastPolicy>(std::move(policy));
  ModuleImpl::of(model).visit([&](ModuleImpl& module, const std::string& /*prefix*/) {
    module.policy = shared;
    const bool is_float = !half_weights || (module.is_norm && float_norms);
    for (const auto& [name, parameter] : module.parameters) {
      convert(parameter, is_float ? DType::Float32 : options.half, master_weights);
    }
  });
}

}  // namespace detail

void set_precision(Module& model, Level level, const AmpOptions& options) {
  detail::apply_level(model, level, options, {});
}

}  // namespace halftone
