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
  Tensor partials;        ///< Made by the launch, if `sums`.
  Fp8Site result_site{};  ///< If set, a kernel that can do so stores the pass's result as codes.
  /// Whoever launches the pass sets this. Under Codes::None, an input that is stored as FP8 is dequantised first.
  Codes codes = Codes::None;
  Stored result{};  ///< Set by the launch.

  Stored operand(const Tensor& x, bool may_have_frame = false) const {
    return codes == Codes::None ? Stored{x} : stored_form(x, may_have_frame);
  }
  template <class Outer, class Field>
  void bind_result(Launch<Outer>& launch, Field& field, Fp8Coding& coding, const Tensor& tensor) {
    result = storage_for(tensor, codes == Codes::None ? Fp8Site{} : result_site);
    result.written_by(launch, field, coding);
  }

  /// Fills in the arguments of `kernel`, which is part of `launch`, that all passes have. The caller binds `leading`.
  template <class Outer, class Kernel>
  void bind_shared(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts) {
    chain.bind(launch, kernel.chain, leading, codes != Codes::None);
    kernel.codes = codes;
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
  const Tensor& result_tensor() const { return copy; }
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
  const Tensor& result_tensor() const { return output; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    operand(addend, true).read_by(launch, kernel.addend, kernel.addend_coding);
    launch.read(kernel.addend_norm, addend_norm);
    kernel.addend_relu = addend_relu;
    kernel.keeps_source = keeps_leading;
    bind_result(launch, kernel.output, kernel.output_coding, output);
    launch.write(kernel.mask, mask);
  }
};

struct SumsCall : PassCall {
  using Kernel = ChainGradientSums;
  Tensor second_grad;
  Tensor mask;
  Tensor inner_grad;

  std::vector<Tensor> optional_tensors() const { return {second_grad, mask}; }
  const Tensor& result_tensor() const { return inner_grad; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    operand(second_grad).read_by(launch, kernel.second_grad, kernel.second_coding);
    launch.read(kernel.mask, mask);
    bind_result(launch, kernel.inner_grad, kernel.inner_coding, inner_grad);
  }
};

struct SourceGradientCall : PassCall {
  using Kernel = ChainSourceGradient;
  Tensor correction;
  Tensor source_grad;

  const Tensor& result_tensor() const { return source_grad; }
  template <class Outer>
  void bind(Launch<Outer>& launch, Kernel& kernel, std::optional<int> parts = {}) {
    bind_shared(launch, kernel, parts);
    launch.read(kernel.correction, correction);
    bind_result(launch, kernel.source_grad, kernel.result_coding, source_grad);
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

/// Which of a pass's tensors are stored as FP8, or are to be.
class CodeCount {
 public:
  /// Counts all but the leading input.
  template <class Call>
  explicit CodeCount(const Call& call) {
    if constexpr (std::is_same_v<Call, ForwardCall>) add_input(call.addend, true);
    if constexpr (std::is_same_v<Call, SumsCall>) add_input(call.second_grad, false);
    if constexpr (!std::is_same_v<Call, StatisticsCall>) add_input(call.chain.source, true);
    if (call.result_tensor().defined())
      add(call.result_site, std::is_same_v<Call, SourceGradientCall> ? Fp8Format::E5M2 : Fp8Format::E4M3);
    is_usual_ &= !call.chain.is_smooth();
  }

  void add_input(const Tensor& x, bool may_have_frame) {
    if (x.defined()) add(stored_form(x, may_have_frame).site, Fp8Format::E4M3);
  }
  /// `usual` is the tensor's format under Codes::All.
  void add(const Fp8Site& site, Fp8Format usual) {
    has_codes_ |= static_cast<bool>(site);
    is_usual_ &= site && site.format == usual;
  }

  bool may_be_all() const { return is_usual_; }
  Codes codes() const { return !has_codes_ ? Codes::None : is_usual_ ? Codes::All : Codes::Mixed; }

 private:
  bool has_codes_ = false;
  bool is_usual_ = true;
};

template <class Call>
void run_alone(Call& call) {
  using Kernel = typename Call::Kernel;
  constexpr bool kIsForward = std::is_same_v<Call, ForwardCall>;
  Launch<Kernel> launch(call.name);
  CodeCount count(call);
  count.add_input(call.leading, kIsForward);
  call.codes =
      Kernel::kTakesCodes && call.chain.outline(call.leading).suits_gated_access() ? count.codes() : Codes::None;
  const Stored leading = call.operand(call.leading, kIsForward);
  launch.read(launch->leading, leading.data);
  call.bind(launch, *launch);
  if constexpr (kIsForward) {
    leading.bind_site(launch, launch->chain.source_coding);
    launch.set_repeat(Repeat::Activation);
  } else if constexpr (Kernel::kTakesCodes) {
    leading.bind_site(launch, launch->leading_coding);
  }
  launch.run();
  if (call.codes == Codes::None) describe_pass(call);
}

/// Runs the pass as its producer's epilogue if possible. Its other inputs must not depend on a pending `leading`.
template <class Call>
void run_pass(Call& call) {
  const auto source = source_behind(call.leading);
  if (source) call.leading = source->in_own_shape(call.leading);
  if (!source || !source->feed(call)) run_alone(call);
  let_stand_for(call.result_tensor(), call.result);
}

}  // namespace halftone::detail
