#include "layers/conv/fp8/timing.h"

#include "core/autotune/autotune.h"
#include "core/autotune/sequences.h"
#include "core/device/gpu.h"
#include "layers/chain/calls.h"
#include "layers/conv/passes.h"

namespace halftone::detail {
namespace {

/// The launches from the chain before a layer to that chain's backward sums, on tensors of its own.
class LayerTrial {
 public:
  LayerTrial(const Fp8Call& found, const ConvProblem& problem, Device device, bool in_fp8)
      : found_(found), p_(problem), device_(device), call_(in_fp8 ? std::make_shared<Fp8Call>(found.layer) : nullptr) {
    if (!call_) return;
    call_->layer.choice = Fp8Choice::Fp8;
    call_->layer.roles.set().set(static_cast<int>(Fp8Role::Output), found.after.has_value());
  }

  void submit(bool has_data_gradient) const {
    const Tensor weight =
        new_channels_last(p_.is_linear ? Shape{p_.out_channels, p_.in_channels}
                                       : Shape{p_.out_channels, p_.in_channels, p_.height.kernel, p_.width.kernel},
                          p_.dtype, device_);
    // A step quantises many layers' weights in one launch, so time_with_fp8() counts only their bytes.
    const Fp8Weights weights{new_contiguous({p_.weight_count()}, DType::UInt8, device_),
                             new_contiguous({greater(p_.in_channels, p_.out_channels)}, DType::Float32, device_)};
    const Chain before = found_.before ? chain_of(*found_.before, new_input(found_.before_follows_layer)) : Chain();
    const bool computes_before = found_.before && (call_ || !found_.before_is_epilogue);
    const Tensor input = computes_before ? before.defer() : new_input(found_.shares_input);
    const Stored codes = call_ ? quantize(input, site(Fp8Role::Input)) : Stored{};
    const Tensor output = call_ ? fp8_forward(p_, codes, weights, call_) : conv_forward(p_, input, weight);
    submit_after(output);

    const Tensor grad = output_gradient(output);
    const Stored grad_codes = call_ ? quantize(grad, site(Fp8Role::OutputGrad)) : Stored{};
    const Tensor weight_grad = new_like(weight, p_.is_linear ? DType::Float32 : p_.dtype);
    call_ ? fp8_weight_gradient(p_, codes, grad_codes, weight_grad)
          : conv_weight_gradient(p_, input, grad, weight_grad, {});
    if (!has_data_gradient) return;
    const Tensor input_grad =
        call_ ? fp8_data_gradient(p_, weights, grad_codes, call_) : conv_data_gradient(p_, weight, grad);
    if (!before.norm.defined() && !before.is_smooth()) return force(input_grad);
    SumsCall sums{{"backward_sums", before, input_grad, true, true, {}}, {}, {}, {}};
    sums.chain.addend = {};
    run_pass(sums);
  }

 private:
  Fp8Site site(Fp8Role role) const { return call_ ? call_->storing_site(role) : Fp8Site{}; }
  Tensor new_floats(int64_t rows, const Tensor& maps) const {
    return new_contiguous({rows * maps.size(1)}, DType::Float32, device_);
  }
  /// Like `maps`, and in FP8 if the trial is and `may_be_codes`.
  Tensor new_maps(const Shape& shape, bool may_be_codes) const {
    Tensor maps = new_channels_last(shape, p_.dtype, device_);
    if (may_be_codes) let_stand_for(maps, storage_for(maps, site(Fp8Role::Input)));
    return maps;
  }
  Tensor new_input(bool may_be_codes) const {
    return new_maps(p_.is_linear ? Shape{p_.width.input, p_.in_channels}
                                 : Shape{p_.batch, p_.in_channels, p_.height.input, p_.width.input},
                    may_be_codes);
  }

  Chain chain_of(const ChainForm& form, const Tensor& source) const {
    Chain chain;
    chain.source = source;
    if (form.has_bias) chain.bias = new_contiguous({source.size(1)}, p_.dtype, device_);
    chain.before_norm = form.before_norm;
    if (form.has_norm) chain.norm = new_floats(kNormRows, source);
    if (form.has_addend) chain.addend = new_maps(source.shape(), static_cast<bool>(stored_form(source).site));
    chain.last = form.last;
    return chain;
  }

  /// A norm's own pass belongs to the next layer's trial.
  void submit_after(const Tensor& output) const {
    if (found_.is_normed) {
      StatisticsCall statistics{{"norm_statistics", {}, output, true, true, {}}};
      run_pass(statistics);
    } else {
      force(found_.after ? chain_of(*found_.after, output).defer() : output);
    }
  }

  Tensor output_gradient(const Tensor& output) const {
    Tensor grad = new_maps(output.shape(), false);
    if (!found_.is_normed) return grad;
    SourceGradientCall back{{"norm_backward",
                             chain_of({.has_norm = true}, output),
                             new_maps(output.shape(), found_.after.has_value()),
                             true,
                             false,
                             {}},
                            new_floats(kCorrectionRows, output),
                            grad};
    back.result_site = site(Fp8Role::OutputGrad);
    run_pass(back);
    return grad;
  }

  const Fp8Call& found_;
  ConvProblem p_;
  Device device_;
  std::shared_ptr<Fp8Call> call_;  ///< Null in FP16.
};

std::string text_of(const std::optional<ChainForm>& form) {
  if (!form) return "none";
  return fmt::format("{:d}{}{:d}{:d}{}", form->has_bias, static_cast<int>(form->before_norm.kind), form->has_norm,
                     form->has_addend, static_cast<int>(form->last.kind));
}

}  // namespace

std::optional<Fp8Times> time_with_fp8(const Fp8Call& call, const ConvProblem& problem, Device device,
                                      bool has_data_gradient) {
  if (!runs_on_gpu(device) || settings().deterministic) return std::nullopt;
  const std::string key = fmt::format(
      "{} fp8 or not {} {} {:d}{:d}{:d}{:d}{:d}{:d} {}", key_of(problem, ConvPass::Forward), text_of(call.before),
      text_of(call.after), call.before_follows_layer, call.shares_input, call.before_is_epilogue, call.is_normed,
      has_data_gradient, problem.is_linear, static_cast<int>(ConvKernels{settings().conv_kernels}));
  return choose_once(key, [&] {
    const auto submit = [&](bool in_fp8) { LayerTrial(call, problem, device, in_fp8).submit(has_data_gradient); };
    const std::vector<double> times = time_sequences(
        key, problem.flops(), {{"fp16", [&] { submit(false); }, true}, {"fp8", [&] { submit(true); }, true}});
    if (times.empty()) return Fp8Times{};
    // The trial leaves out the conversions between a layer and neighbours of the other precision. So a layer with such
    // neighbours leans to FP8, and one that stands alone must win by a margin.
    const double handicap = call.before_follows_layer || call.shares_input ? 0.97 : 1.08;
    // Each copy of a weight's codes reads two bytes and writes one.
    const auto weight_bytes = static_cast<double>(3 * problem.weight_count() * (has_data_gradient ? 2 : 1));
    return Fp8Times{times[0], handicap * times[1] + 1000 * weight_bytes / gpu::properties().bytes_per_second};
  });
}

}  // namespace halftone::detail
