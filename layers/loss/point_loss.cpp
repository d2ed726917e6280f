// The losses that compare element with element.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/reduce.h"
#include "core/tensor/tensor_impl.h"
#include "layers/loss/kernels.h"
#include "layers/loss/reduction.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// `operands` are PointLoss's, of which any but the first two may be undefined.
template <class Kernel>
Launch<Kernel> start_launch(const std::string& name, PointLossKind kind, double beta,
                            const std::vector<Tensor>& operands) {
  const Shape& shape = operands[0].shape();
  std::vector<Shape> strides;
  strides.reserve(operands.size());
  for (const Tensor& operand : operands) {
    strides.push_back(operand.defined() ? broadcast_strides(name, operand, shape) : Shape(shape.size(), 0));
  }
  Launch<Kernel> launch(name);
  launch->kind = kind;
  launch->beta = static_cast<float>(beta);
  launch->walk = make_strided<6>(shape, strides);
  launch.read(launch->input, operands[0]);
  launch.read(launch->target, operands[1]);
  launch.read(launch->weight, operands[2]);
  launch.read(launch->positive_weight, operands[3]);
  return launch;
}

Tensor point_loss(const std::string& name, PointLossKind kind, double beta, const Tensor& input, const Tensor& target,
                  const BceOptions& options) {
  require_floating(name, "input", input);
  require_defined(name, "target", target);
  require_same_device(name, {input, target, options.weight, options.pos_weight});
  if (input.shape() != target.shape()) {
    fail(name, "input {} and target {} must have the same shape", text_of(input.shape()), text_of(target.shape()));
  }
  const Device device = input.device();
  const std::vector<Tensor> saved{input, target, options.weight, options.pos_weight};
  const bool is_reduced = steps_of(options.reduction).sums;

  Tensor loss = is_reduced ? Tensor() : new_like(input, DType::Float32);
  auto forward = start_launch<PointLossForward>(name, kind, beta, {saved[0], saved[1], saved[2], saved[3], loss});
  forward->elements = input.numel();
  forward->length = 512;
  forward->count = ceil_div(forward->elements, forward->length);
  const Tensor chunk_sums = is_reduced ? new_contiguous({forward->count}, DType::Float32, device) : Tensor();
  forward.write(forward->losses, loss);
  forward.write(forward->chunk_sums, chunk_sums);
  forward.run();

  Tensor count;
  if (is_reduced) loss = sum_to(chunk_sums, {});
  if (steps_of(options.reduction).divides) {
    count = full({}, static_cast<double>(input.numel()), {.device = device});
    loss = mean_or_zero(loss, count);
  }

  const auto backward = [name, kind, beta, is_mean = count.defined()](const Backward& context) {
    const std::vector<Tensor>& kept = context.saved;
    std::vector<Tensor> grads(2);
    for (int side = 0; side < 2; ++side) {
      if (context.needs_grad[side]) grads[side] = new_like(kept[0], kept[side].dtype());
    }
    auto launch = start_launch<PointLossBackward>(
        name + "_backward", kind, beta,
        {kept[0], kept[1], kept[2], kept[3], context.grad, grads[grads[0].defined() ? 0 : 1]});
    launch->count = kept[0].numel();
    if (is_mean) launch->factor = 1 / static_cast<float>(greater<int64_t>(launch->count, 1));
    launch.read(launch->grad, context.grad);
    launch.write(launch->input_grad, grads[0]);
    launch.write(launch->target_grad, grads[1]);
    launch.run();
    return grads;
  };
  return marked_as(options.reduction, with_backward(name, loss, {input, target}, saved, backward), count);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const MseOptions& options) {
  return point_loss("mse_loss", PointLossKind::Squared, 0, input, target, {.reduction = options.reduction});
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const MseOptions& options) {
  return point_loss("l1_loss", PointLossKind::SmoothL1, 0, input, target, {.reduction = options.reduction});
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options) {
  if (!(options.beta >= 0)) fail("smooth_l1_loss", "beta must not be negative, but is {}", options.beta);
  return point_loss("smooth_l1_loss", PointLossKind::SmoothL1, options.beta, input, target,
                    {.reduction = options.reduction});
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const BceOptions& options) {
  return point_loss("binary_cross_entropy_with_logits", PointLossKind::Logistic, 0, logits, target, options);
}

}  // namespace halftone
