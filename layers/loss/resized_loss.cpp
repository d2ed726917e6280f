#include "layers/loss/resized_loss.h"

#include <halftone/core/autograd.h>

#include "core/ops/copy.h"

namespace halftone::detail {
namespace {

enum Saved : std::uint8_t { kScores, kClassWeights, kScoredTargets };

template <class Kernel>
Launch<Kernel> start_launch(std::string_view name, const ResizedCrossEntropy& loss, const std::vector<Tensor>& saved) {
  Launch<Kernel> launch(name);
  launch->height = loss.axes.height;
  launch->width = loss.axes.width;
  launch->channels = static_cast<int>(loss.classes);
  launch->weighting = loss.weighting;
  launch.read(launch->scores, saved[kScores]);
  launch.read(launch->weighting.class_weights, saved[kClassWeights]);
  return launch;
}

}  // namespace

std::vector<Tensor> ResizedCrossEntropy::forward(const Tensor& scores, const Tensor& target,
                                                 const Tensor& class_weights, const char* bad_label,
                                                 const Tensor& terms) const {
  const NoGrad no_grad;
  Shape shape = scores.shape();
  shape[1] = ceil_div<int64_t>(classes, kPack) * kPack;
  const Tensor padded = new_channels_last(shape, DType::Float32, scores.device());
  if (shape[1] > classes) padded.fill_(0);
  copy_into(padded.slice(1, 0, classes), scores);
  std::vector<Tensor> saved{padded, class_weights,
                            new_contiguous({target.numel(), sizeof(ScoredTarget)}, DType::UInt8, scores.device())};

  auto launch = start_launch<ResizedLossForward>("interpolate_cross_entropy", *this, saved);
  launch->count = target.numel();
  launch.report(launch->fault, bad_label);
  launch.read(launch->targets, target.contiguous());
  launch.write(launch->losses, terms.select(0, 0));
  launch.write(launch->target_weights, terms.select(0, 1));
  launch.write(launch->scored, saved[kScoredTargets]);
  launch.run();
  return saved;
}

Tensor ResizedCrossEntropy::backward(const std::vector<Tensor>& saved, const Tensor& grad,
                                     const Tensor& divisor) const {
  const std::string name = "interpolate_cross_entropy_backward";
  Shape shape = saved[kScores].shape();
  shape[2] = axes.height.output;
  const Tensor row_grads = new_channels_last(shape, DType::Float32, grad.device());
  auto launch = start_launch<ResizedLossBackward>(name, *this, saved);
  launch->count = row_grads.numel() / kPack;
  launch->has_grad_for_each = grad.dim() > 0;
  launch.read(launch->scored, saved[kScoredTargets]);
  launch.read(launch->grad, grad.contiguous());
  launch.read(launch->divisor, divisor);
  launch.write(launch->row_grads, row_grads);
  launch.run();
  const Resampling down{axes.height, ResizeAxis::unchanged(axes.width.input)};
  return down.backward(name + "_rows", row_grads.slice(1, 0, classes), dtype);
}

}  // namespace halftone::detail
