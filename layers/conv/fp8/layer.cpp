#include "layers/conv/fp8/layer.h"

#include "core/autograd/tape.h"
#include "core/device/card.h"
#include "core/launch/observer.h"
#include "core/launch/recorder.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "layers/chain/backward.h"
#include "layers/conv/fp8/comparison.h"
#include "layers/conv/fp8/timing.h"
#include "layers/conv/moments/moments.h"
#include "layers/conv/passes.h"

namespace halftone::detail {
namespace {

bool suits_fp8(const ConvProblem& p) {
  return p.dtype == DType::Float16 && p.groups == 1 && p.flops() > 0 &&
         greater(p.input_count(), p.output_count()) / kPack <= kMostPacks;
}

/// A linear layer's is a sum over all rows, which passes FP16's range long before any of its terms does.
Tensor new_weight_grad(const ConvProblem& p, Device device) {
  return p.is_linear
             ? new_contiguous({p.out_channels, p.in_channels}, DType::Float32, device)
             : new_channels_last({p.out_channels, p.in_channels, p.height.kernel, p.width.kernel}, p.dtype, device);
}

/// The gradients of the input, the weight and the bias, with the last one filled in.
std::vector<Tensor> start_gradients(const Backward& context, const Tensor& grad) {
  std::vector<Tensor> grads(3);
  if (!context.needs_grad[2]) return grads;
  grads[2] = new_contiguous({grad.size(1)}, DType::Float32, grad.device());
  sum_bias_gradient(grad, grads[2]);
  return grads;
}

/// Attached to a storage that a layer has read, for the next one that reads it.
struct ReadByLayer {
  std::uint64_t time = Storage::now();
  std::weak_ptr<Storage> saved{};  ///< What the layer has saved of it, which is pending on its codes.
  Shape shape{};

  static std::shared_ptr<ReadByLayer> of(const Tensor& x) {
    Storage& storage = *TensorImpl::of(x).storage;
    auto found = storage.attachments.find<ReadByLayer>();
    const bool is_whole = is_channels_last(x) && byte_count(x) == storage.bytes();
    return found && is_whole && found->shape == x.shape() && !storage.written_since(found->time, region_of(x))
               ? found
               : nullptr;
  }
  static void note(const Tensor& x, const Tensor& saved) {
    Storage& storage = *TensorImpl::of(x).storage;
    if (!is_channels_last(x) || byte_count(x) != storage.bytes() || storage.is_exported) return;
    storage.attachments.set(std::make_shared<ReadByLayer>(Storage::now(), TensorImpl::of(saved).storage, x.shape()));
  }
};

/// Layers that read the same FP16 tensor share its codes.
Stored quantize_input(const Tensor& x, const Fp8Site& site) {
  const auto earlier = ReadByLayer::of(x);
  if (const std::shared_ptr<Storage> storage = earlier ? earlier->saved.lock() : nullptr) {
    const Tensor saved = new_like(x, x.dtype());
    TensorImpl::of(saved).storage = storage;
    if (Stored codes = stored_form(saved); codes.site) return codes;
  }
  return quantize(x, site);
}

Tensor run_in_fp8(const ProductArguments& given, const std::shared_ptr<Fp8Call>& call) {
  const ConvProblem& p = given.problem;
  const Tensor w = channels_last(given.weight, p.dtype);
  const Tensor input = as_rows(given.input, p.dtype);
  const Stored x = quantize_input(input, call->layer.site(Fp8Role::Input));
  const Tensor output = fp8_forward(p, x, quantize_weights(p, ConvPass::Forward, w), call);

  const auto backward = [p, call, own = std::weak_ptr(TensorImpl::of(output).storage)](const Backward& context) {
    const bool to_input = context.needs_grad[0];
    const bool to_weight = context.needs_grad[1];
    if (const auto found = gradients_by_moments(context.grad, own, to_input, to_weight))
      return std::vector{found->input, found->weight, Tensor()};
    const Tensor rows = as_rows(context.grad, p.dtype);
    const Stored grad = quantize_gradient(rows, *call, Fp8Role::OutputGrad);
    std::vector<Tensor> grads = start_gradients(context, rows);
    if (to_input)
      grads[0] = fp8_data_gradient(p, quantize_weights(p, ConvPass::DataGradient, context.saved[1]), grad, call);
    if (to_weight) {
      grads[1] = new_weight_grad(p, rows.device());
      fp8_weight_gradient(p, quantize(context.saved[0], call->layer.site(Fp8Role::Input)), grad, grads[1]);
    }
    return grads;
  };
  // A tensor of its own, so that it stays in FP8 if another reader has the input dequantised.
  const Tensor saved_input = given.weight.requires_grad() ? dequantized(x) : Tensor();
  if (saved_input.defined()) {
    mark_saved(saved_input);
    ReadByLayer::note(input, saved_input);
  }
  return with_backward(given.op, output, {given.input, given.weight, given.bias},
                       {saved_input, given.input.requires_grad() ? w : Tensor()}, backward);
}

void note_chain_before(Fp8Call& call, const Tensor& x, const ConvProblem& p) {
  const std::optional<Chain> chain = pending_chain(x);
  if (!chain) return;
  call.before = chain->form();
  call.before_follows_layer = chain->fp8 != nullptr;
  call.before_is_epilogue = source_behind(chain->source) && (chain->is_smooth() || p.is_linear);
}

Tensor run_and_compare(const ProductArguments& given, const std::shared_ptr<Fp8Call>& call,
                       const std::shared_ptr<Fp8Layers>& layers, std::size_t index) {
  const ConvProblem& p = given.problem;
  const Tensor w = channels_last(given.weight, p.dtype);
  const Tensor x = channels_last(given.input, p.dtype);
  note_chain_before(*call, x, p);
  call->shares_input = ReadByLayer::of(x) != nullptr;
  force(x);
  ReadByLayer::note(x, x);
  if (Recorder* recorder = Recorder::active()) recorder->note_calibration();

  const auto backward = [p, call, layers, index, samples = given.samples](const Backward& context) {
    const Tensor grad = channels_last(context.grad, p.dtype);
    std::vector<Tensor> grads = start_gradients(context, grad);
    if (context.needs_grad[0]) grads[0] = conv_data_gradient(p, context.saved[1], grad);
    if (context.needs_grad[1]) {
      grads[1] = new_weight_grad(p, grad.device());
      conv_weight_gradient(p, context.saved[0], grad, grads[1], {});
    }
    if (!call->has_scaled_gradients()) return grads;
    compare_with_fp8(*call, p, samples, {context.saved[0], context.saved[1], grad, grads[0], grads[1]});
    if (!call->is_calibrating()) return grads;
    if (const std::optional<Fp8Times> times = time_with_fp8(*call, p, grad.device(), context.needs_grad[0]))
      layers->times[index] = layers->times[index].value_or(Fp8Times{}) + *times;
    return grads;
  };
  return with_backward(given.op, conv_forward(p, x, w, call), {given.input, given.weight, given.bias}, {x, w},
                       backward);
}

}  // namespace

Tensor try_fp8(const ProductArguments& given) {
  const std::shared_ptr<Fp8Layers> layers = current_cast_policy().fp8.lock();
  if (!layers || !suits_fp8(given.problem) || !needs_tape({given.input, given.weight})) return {};
  const std::optional<std::size_t> index = layers->find(given.weight);
  // A diagnosis looks for what is not finite, which FP8 only passes on.
  if (!index || (Observer::active() != nullptr && !layers->is_inspected)) return {};
  const Fp8Layer& layer = layers->all[*index];
  if (layer.choice != Fp8Choice::Fp8 && !layers->is_to_be_calibrated(layer)) return {};
  const auto call = std::make_shared<Fp8Call>(layer, layers.get());
  if (call->is_calibrating() && assumed_card() != nullptr) {
    call->layer.choice = Fp8Choice::Fp8;
    call->layer.roles.set();
  }
  call->is_compared = call->is_calibrating() || layers->is_inspected;
  const FusionScope fusing;
  return call->is_compared ? run_and_compare(given, call, layers, *index) : run_in_fp8(given, call);
}

}  // namespace halftone::detail
