// A form is one of the commonest chains, with its steps as compile-time constants. That removes their branches from a
// prologue or an epilogue, where few warps run the code and every instruction counts.
#pragma once

#include "layers/chain/kernels.h"

namespace halftone::detail {

__device__ __forceinline__ bool is_norm_then(ActivationKind last, const ChainView& chain) {
  return chain.norm != nullptr && !chain.bias && !chain.before_norm && chain.last.kind == last;
}

/// For a tensor that the form has. The compiler does not carry that over from the conditions that chose the form.
template <class T>
__device__ __forceinline__ T* present(T* data) {
  __builtin_assume(data != nullptr);
  return data;
}
template <class Operand>
__device__ __forceinline__ Operand present(const Operand& operand) {
  present(operand.data);
  return operand;
}

/// Calls visit(chain), or passes a copy in its place if the chain has a form.
template <class Visit>
__device__ __forceinline__ void visit_form(const ChainView& chain, const Visit& visit) {
  ChainView known = chain;
  known.recentre = {};
  if (is_norm_then(ActivationKind::Relu, chain)) {
    known.norm = present(chain.norm);
    known.bias = {};
    known.before_norm = {};
    known.last = {ActivationKind::Relu};
    if (!chain.recentre) return visit(known);
    known.recentre = chain.recentre;
    visit(known);
  } else if (is_norm_then(ActivationKind::Relu6, chain) && !chain.recentre) {
    known.norm = present(chain.norm);
    known.bias = {};
    known.before_norm = {};
    known.last = {ActivationKind::Relu6};
    visit(known);
  } else if (chain.norm != nullptr && chain.bias && chain.before_norm.kind == ActivationKind::Relu && !chain.last &&
             !chain.recentre) {
    known.bias = present(chain.bias);
    known.norm = present(chain.norm);
    known.before_norm = {ActivationKind::Relu};
    known.last = {};
    visit(known);
  } else {
    visit(chain);
  }
}

/// A second argument for `visit`, where a pass that loads other inputs has no form and so takes many registers.
struct Formless {};

// The same for an epilogue's pass. Unless `is_active`, the pass that is visited has no effect.
template <class Visit>
__device__ __forceinline__ void visit_form(const ChainForward& pass, bool /*is_active*/, const Visit& visit) {
  const ChainView& chain = pass.chain;
  ChainForward known;
  known.chain.channels = chain.channels;
  known.output = pass.output;
  if (is_norm_then(ActivationKind::Relu, chain)) {
    known.chain.norm = present(chain.norm);
    known.chain.last = {ActivationKind::Relu};
    if (!pass.addend) return visit(known);
    known.addend = present(pass.addend);
    if (pass.addend_norm == nullptr && pass.mask != nullptr) {
      known.mask = present(pass.mask);
      return visit(known);
    }
    known.addend_norm = pass.addend_norm;
    known.mask = pass.mask;
    visit(known);
  } else if (chain.bias && chain.before_norm.kind == ActivationKind::Relu && chain.norm == nullptr && !pass.addend &&
             !chain.last) {
    known.chain.bias = present(chain.bias);
    known.chain.before_norm = {ActivationKind::Relu};
    visit(known);
  } else {
    known = pass;
    known.chain.recentre = {};
    known.addend_relu = false;
    visit(known, Formless());
  }
}

template <class Visit>
__device__ __forceinline__ void visit_form(const ChainStatistics& pass, bool /*is_active*/, const Visit& visit) {
  ChainStatistics known = pass;
  known.copy = {};
  if (!pass.chain.bias && !pass.chain.before_norm) {
    known.chain.bias = {};
    known.chain.before_norm = {};
    if (!pass.copy) return visit(known);
    known.copy = present(pass.copy);
    visit(known);
  } else if (!pass.copy && pass.chain.bias && pass.chain.before_norm.kind == ActivationKind::Relu) {
    known.chain.bias = present(pass.chain.bias);
    known.chain.before_norm = {ActivationKind::Relu};
    visit(known);
  } else {
    visit(pass);
  }
}

template <class Visit>
__device__ __forceinline__ void visit_form(const ChainGradientSums& pass, bool is_active, const Visit& visit) {
  const ChainView& chain = pass.chain;
  const bool is_plain = pass.mask == nullptr && !pass.second_grad && !pass.inner_grad;
  const bool is_norm_relu = is_norm_then(ActivationKind::Relu, chain);
  ChainGradientSums known;
  known.chain.channels = chain.channels;
  if (!is_active) return visit(known);
  if (chain.norm == nullptr && pass.partials == nullptr && pass.second_grad && pass.inner_grad) {
    known.second_grad = present(pass.second_grad);
    known.inner_grad = present(pass.inner_grad);
    if (!chain.last) return visit(known);
    if (chain.last.kind == ActivationKind::Relu && pass.mask != nullptr) {
      known.chain.last = {ActivationKind::Relu};
      known.mask = present(pass.mask);
      return visit(known);
    }
  }

  known.second_grad = {};
  known.inner_grad = {};
  known.partials = pass.partials;
  known.parts = pass.parts;
  const auto visit_with_norm = [&](ActivationKind last) {
    known.chain.source = present(chain.source);
    known.chain.norm = present(chain.norm);
    known.chain.last = {last};
    visit(known);
  };
  if (is_norm_relu && is_plain) {
    visit_with_norm(ActivationKind::Relu);
  } else if (is_norm_then(ActivationKind::Relu6, chain) && is_plain) {
    visit_with_norm(ActivationKind::Relu6);
  } else if (is_norm_relu && pass.mask != nullptr && pass.second_grad && pass.inner_grad) {
    known.mask = present(pass.mask);
    known.second_grad = present(pass.second_grad);
    known.inner_grad = present(pass.inner_grad);
    visit_with_norm(ActivationKind::Relu);
  } else if (is_norm_relu && pass.mask == nullptr && pass.inner_grad) {
    known.second_grad = pass.second_grad;
    known.inner_grad = present(pass.inner_grad);
    visit_with_norm(ActivationKind::Relu);
  } else if (is_plain && chain.norm != nullptr && chain.bias && chain.before_norm.kind == ActivationKind::Relu &&
             !chain.last) {
    known.chain.bias = present(chain.bias);
    known.chain.before_norm = {ActivationKind::Relu};
    visit_with_norm(ActivationKind::None);
  } else if (chain.norm == nullptr && chain.bias && !chain.before_norm && chain.last.kind == ActivationKind::Relu &&
             pass.mask == nullptr && !pass.second_grad && pass.inner_grad) {
    known.chain.source = present(chain.source);
    known.chain.bias = present(chain.bias);
    known.chain.last = {ActivationKind::Relu};
    known.inner_grad = present(pass.inner_grad);
    visit(known);
  } else {
    visit(pass, Formless());
  }
}

// The forms of the kernels that have the smooth activations: conv-BN-SiLU or GELU, and an MLP's bias and GELU.

__device__ __forceinline__ bool is_bias_gelu(const ChainView& chain, Activation step, Activation other) {
  return chain.bias && chain.norm == nullptr && step.kind == ActivationKind::Gelu && !other;
}

template <class Visit>
__device__ __forceinline__ void visit_smooth_form(const ChainView& chain, const Visit& visit) {
  ChainView known;
  known.channels = chain.channels;
  if (is_norm_then(ActivationKind::Silu, chain)) {
    known.norm = chain.norm;
    known.last = {ActivationKind::Silu};
    visit(known);
  } else if (is_bias_gelu(chain, chain.before_norm, chain.last)) {
    known.bias = chain.bias;
    known.before_norm = {ActivationKind::Gelu};
    visit(known);
  } else {
    visit(chain);
  }
}

template <class Visit>
__device__ __forceinline__ void visit_smooth_form(const ChainForward& pass, bool /*is_active*/, const Visit& visit) {
  __builtin_assume(!pass.addend_relu);
  if (!is_bias_gelu(pass.chain, pass.chain.before_norm, pass.chain.last) || pass.addend) return visit(pass);
  ChainForward known;
  known.chain.channels = pass.chain.channels;
  known.chain.bias = present(pass.chain.bias);
  known.chain.before_norm = {ActivationKind::Gelu};
  known.output = pass.output;
  visit(known);
}

template <class Visit>
__device__ __forceinline__ void visit_smooth_form(const ChainStatistics& pass, bool /*is_active*/, const Visit& visit) {
  if (pass.copy || pass.chain.bias || pass.chain.before_norm) return visit(pass);
  ChainStatistics known;
  known.chain.channels = pass.chain.channels;
  known.partials = pass.partials;
  known.parts = pass.parts;
  visit(known);
}

template <class Visit>
__device__ __forceinline__ void visit_smooth_form(const ChainGradientSums& pass, bool /*is_active*/,
                                                  const Visit& visit) {
  const ChainView& chain = pass.chain;
  const bool has_one_input = pass.mask == nullptr && !pass.second_grad;
  ChainGradientSums known;
  known.chain.channels = chain.channels;
  known.chain.source = chain.source;
  if (has_one_input && !pass.inner_grad && is_norm_then(ActivationKind::Silu, chain)) {
    known.chain.norm = present(chain.norm);
    known.chain.last = {ActivationKind::Silu};
    known.partials = pass.partials;
    known.parts = pass.parts;
    visit(known);
  } else if (has_one_input && pass.inner_grad && is_norm_then(ActivationKind::Gelu, chain)) {
    known.chain.norm = present(chain.norm);
    known.chain.last = {ActivationKind::Gelu};
    known.inner_grad = present(pass.inner_grad);
    known.partials = pass.partials;
    known.parts = pass.parts;
    visit(known);
  } else if (has_one_input && pass.inner_grad && pass.partials == nullptr &&
             is_bias_gelu(chain, chain.last, chain.before_norm)) {
    known.chain.bias = present(chain.bias);
    known.chain.last = {ActivationKind::Gelu};
    known.inner_grad = present(pass.inner_grad);
    visit(known);
  } else {
    visit(pass);
  }
}

// The forms of the epilogues whose tensors are all FP8: those of residual networks, a bias with a ReLU, and the sum of
// two branches' gradients. These have so little time that a pass without a form takes three times as long.

template <class Visit>
__device__ __forceinline__ void visit_fp8_form(const ChainStatistics& pass, bool is_active, const Visit& visit) {
  __builtin_assume(!pass.copy);
  visit_smooth_form(pass, is_active, visit);
}

template <class Visit>
__device__ __forceinline__ void visit_fp8_form(const ChainForward& pass, bool /*is_active*/, const Visit& visit) {
  const ChainView& chain = pass.chain;
  ChainForward known;
  known.chain.channels = chain.channels;
  known.output = pass.output;
  known.output_coding = pass.output_coding;
  if (is_norm_then(ActivationKind::Relu, chain) && pass.addend && pass.mask != nullptr && !pass.keeps_source) {
    known.chain.norm = present(chain.norm);
    known.chain.last = {ActivationKind::Relu};
    known.addend = present(pass.addend);
    known.addend_coding = pass.addend_coding;
    known.addend_norm = pass.addend_norm;
    known.mask = present(pass.mask);
    visit(known);
  } else if (is_norm_then(ActivationKind::Relu, chain) && !pass.addend && pass.keeps_source) {
    known.chain.norm = present(chain.norm);
    known.chain.last = {ActivationKind::Relu};
    known.keeps_source = true;
    visit(known);
  } else if (chain.bias && chain.before_norm.kind == ActivationKind::Relu && chain.norm == nullptr && !pass.addend &&
             !chain.last && pass.keeps_source) {
    known.chain.bias = present(chain.bias);
    known.chain.before_norm = {ActivationKind::Relu};
    known.keeps_source = true;
    visit(known);
  } else {
    known = pass;
    known.addend_relu = false;
    visit(known, Formless());
  }
}

template <class Visit>
__device__ __forceinline__ void visit_fp8_form(const ChainGradientSums& pass, bool is_active, const Visit& visit) {
  const ChainView& chain = pass.chain;
  ChainGradientSums known;
  known.chain.channels = chain.channels;
  if (!is_active) return visit(known);
  const bool is_residual = pass.mask != nullptr && pass.second_grad && pass.inner_grad;
  const bool has_one_input = pass.mask == nullptr && !pass.second_grad;
  const auto take_result = [&] {
    known.inner_grad = present(pass.inner_grad);
    known.inner_coding = pass.inner_coding;
  };
  const auto take_second = [&] {
    known.second_grad = present(pass.second_grad);
    known.second_coding = pass.second_coding;
    take_result();
  };
  const auto take_source = [&] {
    known.chain.source = present(chain.source);
    known.chain.source_coding = chain.source_coding;
    known.partials = pass.partials;
    known.parts = pass.parts;
  };
  const bool only_adds = chain.norm == nullptr && pass.partials == nullptr && pass.second_grad && pass.inner_grad;
  if (only_adds && !chain.last) {
    take_second();
    return visit(known);
  }

  known.chain.last = {ActivationKind::Relu};
  const bool has_relu = chain.last.kind == ActivationKind::Relu;
  if (only_adds && has_relu && is_residual) {
    known.mask = present(pass.mask);
    take_second();
    visit(known);
  } else if (is_norm_then(ActivationKind::Relu, chain) && (is_residual || (has_one_input && !pass.inner_grad))) {
    known.chain.norm = present(chain.norm);
    take_source();
    if (!is_residual) return visit(known);
    known.mask = present(pass.mask);
    take_second();
    visit(known);
  } else if (has_relu && chain.bias && !chain.before_norm && chain.norm == nullptr && has_one_input &&
             pass.inner_grad) {
    known.chain.bias = present(chain.bias);
    take_source();
    take_result();
    visit(known);
  } else {
    visit(pass, Formless());
  }
}

template <class T, bool kSmooth>
using FusedAccess = std::conditional_t<kSmooth, GatedAccess<T>, PackedAccess<T>>;

template <class Access, class... Arguments>
__device__ __forceinline__ void visit_form_for(const Arguments&... arguments) {
  if constexpr (Access::kCodes == Codes::All) {
    visit_fp8_form(arguments...);
  } else if constexpr (Access::kCurves != Curves::None) {
    visit_smooth_form(arguments...);
  } else {
    visit_form(arguments...);
  }
}

}  // namespace halftone::detail
