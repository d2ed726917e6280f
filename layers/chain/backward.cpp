#include "layers/chain/backward.h"

#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/ops/copy.h"
#include "layers/chain/finish.h"

namespace halftone::detail {
namespace {

enum InputIndex : std::uint8_t { kSource, kBias, kNormWeight, kNormBias, kAddend, kInputCount };

/// The source's gradient stays pending, so that a pool before the chain can compute it as it loads.
class PendingSourceGradient : public Pending {
 public:
  explicit PendingSourceGradient(SourceGradientCall call) : call_(std::move(call)) {}

  void compute(const std::vector<Tensor>& outputs) override {
    SourceGradientCall call = call_;
    call.source_grad = outputs[0];
    run_pass(call);
  }

  const SourceGradientCall& call() const { return call_; }

 private:
  SourceGradientCall call_;
};

/// Has an FP8 dgrad add up a pending sum of its result and other codes. That halves the bytes for a chain that keeps
/// its own gradients in FP16, as a stem's does, and so cannot be that kernel's epilogue.
void add_in_fp8(const Tensor& grad) {
  const auto sum = pending_as<PendingSum>(grad);
  if (!sum) return;
  const auto can_store_codes = [](const Tensor& term) {
    const auto source = source_behind(term);
    return source && source->result_site();
  };
  const auto suits = [&](const Tensor& first, const Tensor& second) {
    return can_store_codes(first) && (can_store_codes(second) || stored_form(second).site);
  };
  if (suits(sum->later(), sum->earlier()) || suits(sum->earlier(), sum->later())) add_partially(grad);
}

/// A chain's backward, in at most two passes over memory: one reduces the per-channel sums that the norm and the bias
/// need, and one computes the source's gradient from them.
class ChainBackward {
 public:
  ChainBackward(Chain chain, const Tensor& mask, const Backward& context)
      : chain_(std::move(chain)), mask_(mask), needs_(context.needs_grad), like_(context.grad), grads_(kInputCount) {
    const DType dtype = like_.dtype();
    if (!storing_site(Fp8Role::InnerGrad)) add_in_fp8(context.grad);
    const auto sum = pending_as<PendingSum>(context.grad);
    if (sum && sum->earlier().dtype() == dtype && sum->later().dtype() == dtype) {
      grad_ = channels_last(sum->later(), dtype);
      second_grad_ = channels_last(sum->earlier(), dtype);
      // Make the pending term the leading input, so that the pass can run as the epilogue of the kernel that computes
      // it.
      if (!source_behind(grad_)) std::swap(grad_, second_grad_);
    } else {
      grad_ = as_rows(context.grad, dtype);
    }
  }

  std::vector<Tensor> run(const std::string& name) {
    if (chain_.linear_source) return run_without_source(name);
    const bool has_norm = chain_.norm.defined();
    // A lone activation can be undone by the first pass, which a dgrad can take as its epilogue. The second pass is
    // better only if it can stay pending and the first has nothing else to do.
    const bool has_lone_activation = !has_norm && chain_.before_norm && !chain_.last && !needs_[kAddend];
    const bool activates_first = has_lone_activation && (source_behind(grad_) || second_grad_.defined());
    if (activates_first) chain_.last = std::exchange(chain_.before_norm, {});
    const bool reaches_source = needs_[kSource] || needs_[kBias];
    // With no norm and no activation before it, the source's gradient equals that of the last activation's input.
    const bool is_direct = !has_norm && !chain_.before_norm;
    const bool needs_correction = has_norm && chain_.batch_statistics && reaches_source;
    const bool needs_sums =
        needs_correction || needs_[kNormWeight] || needs_[kNormBias] || (is_direct && needs_[kBias]);
    // GELU's slope is too dear to compute in both passes, where the first can store its result in a dgrad's place.
    const bool has_dear_slope = needs_correction && chain_.last.kind == ActivationKind::Gelu && source_behind(grad_);
    const bool keeps_inner_grad = second_grad_.defined() || mask_.defined() || activates_first || has_dear_slope;

    Tensor correction;
    if (needs_sums || keeps_inner_grad) {
      const Tensor partial_sums =
          sum_pass(name + (activates_first ? "_backward" : "_backward_sums"), needs_sums, keeps_inner_grad);
      if (needs_correction) correction = new_per_channel(kCorrectionRows);
      if (needs_sums) finish(partial_sums, is_direct ? kBias : kNormBias, correction);
    }
    if (chain_.fp8 && chain_.fp8->is_calibrating() && chain_.fp8->has_scaled_gradients() &&
        (has_norm || keeps_inner_grad))
      measure_and_quantize(grad_, chain_.fp8->layer.site(Fp8Role::InnerGrad), false);
    grads_[kAddend] = grad_;
    if (is_direct) {
      grads_[kSource] = grad_;
    } else if (reaches_source) {
      source_pass(name + "_backward", correction);
    }
    return std::move(grads_);
  }

 private:
  Tensor new_per_channel(int64_t rows) const {
    return new_contiguous({rows * like_.size(1)}, DType::Float32, like_.device());
  }
  Tensor new_grad() const { return new_channels_last(like_.shape(), like_.dtype(), like_.device()); }

  Fp8Site storing_site(Fp8Role role) const { return chain_.fp8 ? chain_.fp8->storing_site(role) : Fp8Site{}; }

  /// The sums and the source's gradient are left to the LinearSource, so at most the first pass runs, and sums nothing.
  std::vector<Tensor> run_without_source(const std::string& name) {
    if (second_grad_.defined() || chain_.last) sum_pass(name + "_backward", false, true);
    grads_[kAddend] = grad_;
    const Tensor source_grad = chain_.linear_source.backward(chain_, grad_, [this](const Tensor& sums) {
      Tensor correction = needs_[kSource] ? new_per_channel(kCorrectionRows) : Tensor();
      finish(sums, kNormBias, correction);
      return correction;
    });
    if (needs_[kSource]) grads_[kSource] = source_grad;
    return std::move(grads_);
  }

  Tensor sum_pass(const std::string& name, bool needs_sums, bool keeps_inner_grad) {
    settle(second_grad_);
    SumsCall call{{name, chain_, grad_, !keeps_inner_grad, needs_sums, {}}, second_grad_, mask_, {}};
    // The pass would read a norm's source for sums that a frozen one does not need.
    if (!chain_.source.defined()) call.chain.norm = {};
    if (keeps_inner_grad) call.inner_grad = new_grad();
    call.result_site = storing_site(Fp8Role::InnerGrad);
    run_pass(call);
    if (keeps_inner_grad) {
      grad_ = call.inner_grad;
      chain_.last = {};
    }
    return call.partials;
  }

  void source_pass(const std::string& name, const Tensor& correction) {
    // A frozen norm alone only scales the gradient.
    if (!correction.defined() && !chain_.before_norm && !chain_.last) chain_.source = {};
    grads_[kSource] = new_grad();
    SourceGradientCall call{{name, chain_, grad_, needs_[kAddend], needs_[kBias], {}}, correction, {}};
    call.result_site = storing_site(Fp8Role::OutputGrad);
    if (needs_[kBias] || call.result_site) {
      call.source_grad = grads_[kSource];
      run_pass(call);
      if (needs_[kBias]) finish(call.partials, kBias, {});
      return;
    }
    // Bounds the recursion through pending values.
    if (!source_behind(grad_)) settle(grad_);
    defer(std::make_shared<PendingSourceGradient>(call), {grads_[kSource]},
          {grad_, chain_.source, chain_.bias, chain_.norm, correction});
  }

  template <class Kernel>
  Launch<Kernel> start_on_sums(std::string_view name, const Tensor& partial_sums) const {
    Launch<Kernel> launch(name);
    launch->count = partial_sums.size(0);
    launch->length = partial_sums.size(1);
    const int64_t rows = like_.numel() / greater<int64_t>(launch->count, 1);
    launch->rows = static_cast<float>(rows);
    launch.read(launch->partial_sums, partial_sums);
    return launch;
  }

  /// A synchronised norm's one collective. `partial_sums` becomes this rank's sums, as a single part.
  Tensor sum_over_ranks(Tensor& partial_sums) const {
    const int64_t channels = like_.size(1);
    const Tensor own = new_contiguous({channels + 1, 1, partial_sums.size(2)}, DType::Float32, like_.device());
    auto launch = start_on_sums<MergeGradientSums>("merge_sums", partial_sums);
    launch.write(launch->merged, own);
    launch.run();
    partial_sums = own.slice(0, 0, channels);
    return sum_over(*chain_.norm_ranks, "backward of batch_norm", own, chain_.norm_siblings);
  }

  /// Reduces the partial sums to parameter gradients. `bias` names the input whose gradient is the unweighted sum.
  void finish(Tensor partial_sums, InputIndex bias, const Tensor& correction) {
    const ScopedValue layer(current_layer(), bias == kNormBias ? chain_.norm_layer : current_layer());
    const bool is_synchronised = correction.defined() && chain_.norm_ranks != nullptr;
    const Tensor sums_of_ranks = is_synchronised ? sum_over_ranks(partial_sums) : Tensor();
    auto launch = start_on_sums<FinishGradientSums>("finish_sums", partial_sums);
    launch.read(launch->sums_of_ranks, sums_of_ranks);
    if (needs_[bias]) launch.write(launch->bias_grad, grads_[bias] = new_per_channel(1));
    if (bias == kNormBias) {
      launch.read(launch->norm, chain_.norm);
      if (needs_[kNormWeight]) launch.write(launch->weight_grad, grads_[kNormWeight] = new_per_channel(1));
      launch.write(launch->correction, correction);
    }
    launch.run();
  }

  Chain chain_;
  const Tensor& mask_;
  const std::vector<bool>& needs_;
  const Tensor& like_;
  Tensor grad_;
  Tensor second_grad_;
  std::vector<Tensor> grads_;
};

}  // namespace

void sum_bias_gradient(const Tensor& grad, const Tensor& bias_grad) {
  SumsCall call{{"bias_backward_sums", {}, grad, true, true, {}}, {}, {}, {}};
  run_alone(call);
  finish_bias_gradient(call.partials, bias_grad);
}

void finish_bias_gradient(const Tensor& partial_sums, const Tensor& bias_grad) {
  Launch<FinishGradientSums> launch("finish_sums", {partial_sums.size(0), partial_sums.size(1)});
  launch.read(launch->partial_sums, partial_sums);
  launch.write(launch->bias_grad, bias_grad);
  launch.run();
}

std::optional<SourceGradientCall> source_gradient_behind(const Tensor& grad) {
  const auto pending = pending_as<PendingSourceGradient>(grad);
  return pending ? std::optional(pending->call()) : std::nullopt;
}

std::vector<Tensor> chain_inputs(const Chain& chain) {
  return {chain.source, chain.bias, chain.norm_weight, chain.norm_bias, chain.addend};
}

Tensor attach_chain_backward(const Chain& chain, const Tensor& output, const Tensor& mask) {
  const bool saves = chain.saves_source();
  Chain steps;
  steps.before_norm = chain.before_norm;
  steps.batch_statistics = chain.batch_statistics;
  steps.last = chain.last;
  steps.norm_layer = chain.norm_layer;
  steps.norm_ranks = chain.norm_ranks;
  steps.norm_siblings = chain.norm_siblings;
  steps.fp8 = chain.fp8;
  steps.linear_source.backward = chain.linear_source.backward;
  std::vector<Tensor> tensors{saves ? chain.source : Tensor(), saves ? chain.bias : Tensor(), chain.norm, mask};
  tensors.insert(tensors.end(), chain.linear_source.saved.begin(), chain.linear_source.saved.end());
  return with_backward(
      chain.name(), output, chain_inputs(chain), tensors, [steps, name = chain.name()](const Backward& context) {
        if (!steps.before_norm && !steps.last && !context.saved[2].defined() && !context.needs_grad[kBias]) {
          // Only additions. A gradient that is a pending sum stays one, for its reader to fuse.
          return std::vector<Tensor>{context.grad, {}, {}, {}, context.grad};
        }
        Chain saved = steps;
        saved.source = context.saved[0];
        saved.bias = context.saved[1];
        saved.norm = context.saved[2];
        saved.linear_source.saved.assign(context.saved.begin() + 4, context.saved.end());
        return ChainBackward(std::move(saved), context.saved[3], context).run(name);
      });
}

}  // namespace halftone::detail
