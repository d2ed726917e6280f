// A chain's passes as programs for the fusion pass, over [rows, channels]. Each follows its kernel in kernels.h step by
// step, so that a ReLU sees the same sign whichever of them runs. A pass with a ReLU mask, or one that
// recentres, has no program.
#include "core/fusion/describe.h"
#include "core/ops/reduce.h"
#include "layers/activation/formulas.h"
#include "layers/chain/calls.h"

namespace halftone::detail {
namespace {

class PassProgram {
 public:
  PassProgram(ProgramBuilder& program, const PassCall& call)
      : program_(program), chain_(call.chain), view_(call.chain.outline(call.leading)) {
    program.set_precompiled(call.sums ? fusion::Precompiled::Inexact : fusion::Precompiled::Tuned);
    program.begin({view_.rows, view_.channels});
  }

  Term load(const Tensor& maps) const { return program_.load(rows_of(maps)); }
  void store(const Tensor& maps, Term value) const { program_.store(rows_of(maps), value); }
  /// `partials` is [channels, 1, 2].
  void store_sum(const Tensor& partials, int which, Term terms) const {
    program_.store(view_of(partials, {view_.channels}, {2}, which), program_.sum(terms, {0}));
  }
  Term per_channel(const Tensor& table, int row) const {
    if (!table.defined()) return program_.constant(0.0F);
    return program_.load(view_of(table, {view_.channels}, {1}, int64_t{row} * view_.channels));
  }

  Term activated(Activation activation, Term input) const {
    if (!activation) return input;
    return program_.apply(formulas(activation).value, {input, program_.constant(activation.slope)});
  }
  Term back_through(Activation activation, Term grad, Term input) const {
    if (!activation) return grad;
    return program_.apply(formulas(activation).gradient, {grad, input, program_.constant(activation.slope)});
  }

  Term biased(Term source) const { return chain_.bias.defined() ? source + per_channel(chain_.bias, 0) : source; }
  Term norm_input(Term source) const { return activated(chain_.before_norm, biased(source)); }
  Term normalised(const Tensor& norm, Term input) const {
    if (!norm.defined()) return input;
    return multiply_add(centred(norm, input), per_channel(norm, kScale), per_channel(norm, kShift));
  }

  /// A chain that backward needs no source for has none.
  Term source() const { return chain_.source.defined() ? load(chain_.source) : program_.constant(0.0F); }
  Term back_through_last(Term grad) const {
    return back_through(chain_.last, grad, normalised(chain_.norm, norm_input(source())));
  }
  Term source_gradient(const SourceGradientCall& call) const {
    Term grad = back_through_last(load(call.leading));
    if (chain_.norm.defined()) {
      const Term correction = multiply_add(centred(chain_.norm, norm_input(source())),
                                           per_channel(call.correction, kSlope), per_channel(call.correction, kOffset));
      grad = multiply_add(grad, per_channel(chain_.norm, kScale), correction);
    }
    return back_through(chain_.before_norm, grad, biased(source()));
  }

 private:
  Tensor rows_of(const Tensor& maps) const {
    return maps.defined() ? view_of(maps, {view_.rows, view_.channels}, {row_pitch(maps), 1}) : maps;
  }
  Formulas formulas(Activation activation) const { return formulas_of(activation.kind, view_.suits_gated_access()); }
  /// The centre of half data is 0.
  Term centred(const Tensor& norm, Term input) const {
    return is_half(view_.dtype) ? input : input - per_channel(norm, kCentre);
  }

  ProgramBuilder& program_;
  const Chain& chain_;
  ChainView view_;
};

/// A program gives whole sums, where the kernel gives partial ones. So a pass that sums gets one only if it can fuse
/// with what made its input, and a launch that adds the parts is then recorded behind it.
void describe_with_sums(PassCall& call, bool can_fuse, const std::function<void(ProgramBuilder&)>& build) {
  if (!call.sums) return describe_launch(build);
  if (!can_fuse || call.leading.numel() <= fusion::kMostExactPoints) return;
  const std::size_t first = recorded_launches() - 1;
  call.partials = sum_to(call.partials, {call.partials.size(0), 1, call.partials.size(2)});
  describe_launches(first, call.name, build);
}

}  // namespace

void describe_pass(ForwardCall& call) {
  if (call.mask.defined() || call.chain.recentre.defined()) return;
  describe_launch([&](ProgramBuilder& program) {
    const PassProgram pass(program, call);
    Term value = pass.normalised(call.chain.norm, pass.norm_input(pass.load(call.leading)));
    const Activation after_addend{call.addend_relu ? ActivationKind::Relu : ActivationKind::None};
    if (call.addend.defined())
      value = value + pass.activated(after_addend, pass.normalised(call.addend_norm, pass.load(call.addend)));
    pass.store(call.output, pass.activated(call.chain.last, value));
  });
}

void describe_pass(SumsCall& call) {
  if (call.mask.defined()) return;
  const bool can_fuse = comes_from_program(call.leading) || comes_from_program(call.second_grad);
  describe_with_sums(call, can_fuse, [&](ProgramBuilder& program) {
    const PassProgram pass(program, call);
    Term grad = pass.load(call.leading);
    if (call.second_grad.defined()) grad = program.convert(grad + pass.load(call.second_grad), call.leading.dtype());
    grad = pass.back_through_last(grad);
    pass.store(call.inner_grad, grad);
    if (!call.sums) return;
    pass.store_sum(call.partials, 0, grad);
    // Without a norm, nothing uses the second sum.
    if (!call.chain.norm.defined()) return pass.store_sum(call.partials, 1, grad);
    pass.store_sum(call.partials, 1,
                   grad * (pass.norm_input(pass.source()) - pass.per_channel(call.chain.norm, kMean)));
  });
}

void describe_pass(SourceGradientCall& call) {
  describe_with_sums(call, comes_from_program(call.leading), [&](ProgramBuilder& program) {
    const PassProgram pass(program, call);
    const Term grad = pass.source_gradient(call);
    pass.store(call.source_grad, grad);
    for (int which = 0; call.sums && which < 2; ++which) pass.store_sum(call.partials, which, grad);
  });
}

}  // namespace halftone::detail
