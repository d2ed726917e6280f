// The activations as elementwise functions, for those outside a chain and for the fusion pass.
#pragma once

#include "core/fusion/program.h"
#include "layers/activation/kernel.h"

namespace halftone::detail {

/// A leaky ReLU's slope is their last operand.
struct Formulas {
  fusion::Function value;
  fusion::Function gradient;
};

/// The quick ones are exact enough for a half result.
inline Formulas formulas_of(ActivationKind kind, bool quick) {
  using enum Transcendental;
  switch (kind) {
    case ActivationKind::None: break;
    case ActivationKind::Relu: return {Arithmetic::Relu, Arithmetic::ReluGrad};
    case ActivationKind::LeakyRelu: return {Arithmetic::LeakyRelu, Arithmetic::LeakyReluGrad};
    case ActivationKind::Relu6: return {Arithmetic::Relu6, Arithmetic::Relu6Grad};
    case ActivationKind::Gelu: return quick ? Formulas{QuickGelu, QuickGeluGrad} : Formulas{Gelu, GeluGrad};
    case ActivationKind::Silu: return quick ? Formulas{QuickSilu, QuickSiluGrad} : Formulas{Silu, SiluGrad};
    case ActivationKind::Sigmoid: return {Sigmoid, SigmoidGrad};
    case ActivationKind::Tanh: return {Tanh, TanhGrad};
    case ActivationKind::GeluTanh: return {GeluTanh, GeluTanhGrad};
    case ActivationKind::Hardswish: return {Hardswish, HardswishGrad};
    case ActivationKind::Hardsigmoid: return {Hardsigmoid, HardsigmoidGrad};
  }
  return {Arithmetic::Copy, Arithmetic::Copy};
}

}  // namespace halftone::detail
