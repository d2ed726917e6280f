// The host's description of a pass of kernels.h, with its tensors. It can be bound to a kernel of its own (run_alone),
// or to the epilogue of the kernel that computes its leading input (ChainSource::feed).
#pragma once

#include "layers/chain/chain.h"

namespace halftone::detail {

struct PassCall {
  std::string name;
  Chain chain;  ///< Without its addend, and without its source if that is `leading`.
  Tensor leading;
  bool keeps_leading = true;  ///< Whether anything else is known to read the leading tensor.
  bool sums = false;
  Tensor partials;  ///< Made by the launch, if `sums`.

  /// Fills in the arguments of `kernel`, which is part of `launch`, that all passes have. The caller binds `leading`.
  template <class Outer, class Kernel>
  void bind_shared(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts) {
    chain.bind(launch, kernel.chain, leading);
    kernel.parts = parts ? *parts : chain_parts(kernel.chain, leading.device(), Kernel::kLoadsPerRow);
    if (!sums) return;
    partials = new_contiguous({kernel.chain.channels, kernel.parts, sizeof(typename Kernel::Partial) / sizeof(float)},
                              DType::Float32, leading.device());
    launch.write(kernel.partials, partials);
  }
};

struct StatisticsCall : PassCall {
  using Kernel = ChainStatistics;
  Tensor copy{};

  std::vector<Tensor> optional_tensors() const { return {copy}; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    launch.write(kernel.copy, copy);
  }
};

struct ForwardCall : PassCall {
  using Kernel = ChainForward;
  Tensor addend;
  Tensor addend_norm;
  bool addend_relu = false;
  Tensor output;
  Tensor mask;

  std::vector<Tensor> optional_tensors() const { return {addend, addend_norm, mask}; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    launch.read(kernel.addend, addend);
    launch.read(kernel.addend_norm, addend_norm);
    kernel.addend_relu = addend_relu;
    launch.write(kernel.output, output);
    launch.write(kernel.mask, mask);
  }
};

struct SumsCall : PassCall {
  using Kernel = ChainGradientSums;
  Tensor second_grad;
  Tensor mask;
  Tensor inner_grad;

  std::vector<Tensor> optional_tensors() const { return {second_grad, mask}; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    launch.read(kernel.second_grad, second_grad);
    launch.read(kernel.mask, mask);
    launch.write(kernel.inner_grad, inner_grad);
  }
};

struct SourceGradientCall : PassCall {
  using Kernel = ChainSourceGradient;
  Tensor correction;
  Tensor source_grad;

  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    launch.read(kernel.correction, correction);
    launch.write(kernel.source_grad, source_grad);
  }
};

/// The forward pass that computes a chain without an addend into `output`.
ForwardCall forward_call(const Chain& chain, const Tensor& output);

// These give the launch that has just run a pass by itself a program, where it can have one, so that it fuses with the
// user's code around the chain. They may reduce `partials` to one part.
inline void describe_pass(StatisticsCall& /*call*/) {}
void describe_pass(ForwardCall& call);
void describe_pass(SumsCall& call);
void describe_pass(SourceGradientCall& call);

template <class Call>
void run_alone(Call& call) {
  Launch<typename Call::Kernel> launch(call.name);
  launch.read(launch->leading, call.leading);
  call.bind(launch, *launch);
  if constexpr (std::is_same_v<Call, ForwardCall>) launch.set_repeat(Repeat::Activation);
  launch.run();
  describe_pass(call);
}

/// Runs the pass as its producer's epilogue if possible. Its other inputs must not depend on a pending `leading`.
template <class Call>
void run_pass(Call& call) {
  const auto source = source_behind(call.leading);
  if (source) call.leading = source->in_own_shape(call.leading);
  if (!source || !source->feed(call)) run_alone(call);
}

}  // namespace halftone::detail
