#include "core/module/cast_policy.h"

#include "core/module/module_impl.h"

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
  const ModuleImpl* module = ModuleImpl::governing();
  return module != nullptr ? *module->policy : none;
}

DType op_dtype(Op op, DType input, DType natural) {
  const CastPolicy& policy = current_cast_policy();
  const auto chosen = policy.overrides.find(op);
  const Precision rule = chosen != policy.overrides.end() ? chosen->second : default_rule(op, policy.half.has_value());
  return apply_rule(rule, input, natural);
}

}  // namespace halftone::detail

namespace halftone {

DType dtype_for(Precision rule, DType input) { return detail::apply_rule(rule, input, input); }
DType dtype_for(Op family, DType input) { return detail::op_dtype(family, input); }

}  // namespace halftone
