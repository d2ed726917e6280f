#include "train/tasks/custom/standard.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include <cmath>

namespace halftone::train {
namespace {

/// In FP32. One target for each sample may be [N], beside an output [N, 1].
Tensor shaped_as(const Tensor& output, const Tensor& target) {
  const bool is_column = output.dim() == 2 && output.size(1) == 1 && target.dim() == 1;
  return (is_column ? target.unsqueeze(1) : target).to(DType::Float32);
}

/// [N, values], in FP32.
Tensor by_sample(const Tensor& values) { return values.to(DType::Float32).reshape({values.size(0), -1}); }

}  // namespace

Task multi_label_task() {
  const auto loss = [](const Tensor& logits, const Tensor& target) {
    return binary_cross_entropy_with_logits(logits, shaped_as(logits, target));
  };
  // F1 over all samples and labels together is twice the hits, over the predicted and the true labels.
  const auto counts = [](const Tensor& logits, const Tensor& target) {
    const Tensor predicted = by_sample(logits > 0);
    const Tensor truth = by_sample(target.to(DType::Float32) > 0.5);
    return stack({sum(predicted * truth, {1}), sum(predicted + truth, {1})}, 1);
  };
  const auto f1 = [](const std::vector<double>& means) { return means[1] > 0 ? 200 * means[0] / means[1] : 100; };
  const auto exact_match = [](const Tensor& logits, const Tensor& target) {
    return 100 * (1 - amax(abs(by_sample(logits > 0) - by_sample(target.to(DType::Float32) > 0.5)), {1}));
  };
  return {.loss = loss, .metrics = {{"f1", counts, true, f1}, {"exact_match", exact_match}}};
}

Task regression_task() {
  const auto squared = [](const Tensor& output, const Tensor& target) {
    return mse_loss(output, shaped_as(output, target));
  };
  const auto absolute = [](const Tensor& output, const Tensor& target) {
    return l1_loss(output, shaped_as(output, target));
  };
  const auto root = [](const std::vector<double>& means) { return std::sqrt(means[0]); };
  return {.loss = squared, .metrics = {{"rmse", squared, false, root}, {"mae", absolute, false}}};
}

}  // namespace halftone::train
