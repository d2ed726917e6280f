#include "core/module/cast_policy.h"

#include "core/module/module_impl.h"
#include "core/tensor/tracer.h"

namespace halftone::detail {
namespace {

Precision default_rule(Op op, bool mixed) {
  switch (op) {
    case Op::Conv:
    case Op::Linear:
    case Op::Matmul:
    case Op::Recurrent: return Precision::Half;
    case Op::Softmax:
    case Op::Sum: return Precision::Float;
    case Op::Exp: return mixed ? Precision::Float : Precision::Input;
    case Op::Norm:
    case Op::Activation:
    case Op::Pool: return Precision::Input;
  }
  __builtin_unreachable();
}

Precision rule_for(Op op, const CastPolicy& policy) {
  const auto chosen = policy.overrides.find(op);
  return chosen != policy.overrides.end() ? chosen->second : default_rule(op, policy.half.has_value());
}

DType apply_rule(Precision rule, DType input, DType natural) {
  switch (rule) {
    case Precision::Half: return current_cast_policy().half.value_or(natural);
    case Precision::Float: return DType::Float32;
    case Precision::Input: return input;
  }
  __builtin_unreachable();
}

}  // namespace

const CastPolicy& current_cast_policy() {
  static const CastPolicy none;
  const ModuleFrame* module = ModuleFrame::innermost();
  const CastPolicy& own = module != nullptr && module->policy ? *module->policy : none;
  const Tracer* tracer = Tracer::under_way();
  static const CastPolicy for_export{0, DType::Float16, {}, false, {}, {}, {}};
  return tracer != nullptr && tracer->wants_half() && !own.half && !own.widens_input ? for_export : own;
}

DType op_dtype(Op op, DType input, DType natural) {
  return apply_rule(rule_for(op, current_cast_policy()), input, natural);
}

bool widens_exp(const CastPolicy& policy) { return policy.half && rule_for(Op::Exp, policy) == Precision::Float; }

DType exp_dtype(DType input, std::uint8_t origins) {
  const bool has_own_rule = current_cast_policy().overrides.contains(Op::Exp);
  return (origins & kFromMixedPrecision) != 0 && !has_own_rule ? DType::Float32 : op_dtype(Op::Exp, input);
}

}  // namespace halftone::detail

namespace halftone {

DType dtype_for(Precision rule, DType input) { return detail::apply_rule(rule, input, input); }
DType dtype_for(Op family, DType input) { return detail::op_dtype(family, input); }

}  // namespace halftone
