#include "layers/conv/moments/moments.h"

#include <halftone/core/ops.h>

#include "core/autograd/tape.h"
#include "layers/conv/moments/choice.h"
#include "layers/conv/operands.h"
#include "layers/conv/passes.h"

namespace halftone::detail {
namespace {

class PendingOutputGradient : public Pending {
 public:
  PendingOutputGradient(OutputGradient parts, std::weak_ptr<Storage> output)
      : parts_(std::move(parts)), output_(std::move(output)) {}

  void compute(const std::vector<Tensor>& outputs) override { parts_.write(outputs[0]); }

  const OutputGradient& parts() const { return parts_; }
  /// The storage itself may be long gone.
  bool belongs_to(const std::weak_ptr<Storage>& output) const {
    return !output.owner_before(output_) && !output_.owner_before(output);
  }

 private:
  OutputGradient parts_;
  std::weak_ptr<Storage> output_;
};

/// Puts `recentred` on the tape in place of the chain's source and bias. A norm cancels a bias, whose gradient is 0.
Tensor in_place_of_source(const Tensor& recentred, const Chain& chain) {
  return with_backward("recentre", recentred, {chain.source, chain.bias}, {}, [](const Backward& context) {
    const Tensor& grad = context.grad;
    const TensorOptions floats{.dtype = DType::Float32, .device = grad.device()};
    return std::vector{grad, context.needs_grad[1] ? zeros({grad.size(1)}, floats) : Tensor()};
  });
}

}  // namespace

std::optional<ChainByMoments> try_moments(const Chain& chain) {
  if (chain.before_norm || !needs_tape({chain.source})) return std::nullopt;
  const std::optional<ConvOperands> conv = forward_pass_behind(chain.source);
  // A calibration compares the convolution's output and that output's gradient, so it needs both.
  if (!conv || (conv->fp8_call && conv->fp8_call->is_compared) ||
      !prefers_moments(conv->problem, chain.source.device(), conv->is_fp8())) {
    return std::nullopt;
  }
  const MeasuredOutput measured = [&] {
    const NoGrad no_grad;
    return conv->is_fp8() ? measure_by_moments(*conv, chain.source, chain.bias)
                          : measure_by_moments(conv->problem, conv->activations, conv->other, chain.bias);
  }();

  const auto backward = [problem = conv->problem, output = std::weak_ptr(TensorImpl::of(chain.source).storage)](
                            const Chain& saved, const Tensor& grad, const LinearSource::FinishSums& finish) {
    const OutputGradient parts(InputMoments::from(problem, saved.linear_source.saved, saved.fp8), saved, grad, finish);
    Tensor result = new_channels_last(grad.shape(), grad.dtype(), grad.device());
    defer(std::make_shared<PendingOutputGradient>(parts, output), {result}, parts.tensors());
    return result;
  };
  Chain made;
  made.source = in_place_of_source(measured.output, chain);
  made.fp8 = chain.fp8;
  made.linear_source = {measured.kept.tensors(), backward};
  return ChainByMoments{made, measured.moments, measured.lacking};
}

std::optional<ConvGradients> gradients_by_moments(const Tensor& grad, const std::weak_ptr<Storage>& output,
                                                  bool to_input, bool to_weight) {
  const auto pending = pending_as<PendingOutputGradient>(grad);
  if (!pending || !pending->belongs_to(output)) return std::nullopt;
  return pending->parts().pass_back(to_input, to_weight);
}

}  // namespace halftone::detail
