#pragma once

#include <halftone/core/dtype.h>
#include <halftone/core/precision.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>

namespace halftone::detail {

class Fp8Layers;

/// How a model's ops choose their types. It never changes: a new level is a new policy.
struct CastPolicy {
  std::uint64_t id = 0;
  std::optional<DType> half;  ///< Unset outside mixed precision.
  std::map<Op, Precision> overrides;
  bool widens_input = false;  ///< Modules convert a half input to FP32.
  /// Called when a module starts a forward pass that may be backpropagated.
  std::function<void(bool is_training)> before_forward;
  /// Called when a module's state is loaded.
  std::function<void()> after_load;
  /// Whether zero_grad() must leave the gradients, because they are being accumulated.
  std::function<bool()> keeps_gradients;
  /// Set under FP8, for as long as the Amp that updates the scales lives.
  std::weak_ptr<Fp8Layers> fp8{};
};

/// That of the innermost running module that has one.
const CastPolicy& current_cast_policy();

/// The type that `op` runs in now. `natural` is used where the rule is Half and there is no half type.
DType op_dtype(Op op, DType input, DType natural);
/// For Op::Exp, which follows the model that the operand came from where no model is running. See Origin.
DType exp_dtype(DType input, std::uint8_t origins);
/// Whether this policy takes exponentials of half values in FP32.
bool widens_exp(const CastPolicy& policy);
inline DType op_dtype(Op op, DType input) { return op_dtype(op, input, input); }

}  // namespace halftone::detail
