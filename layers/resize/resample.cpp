#include "layers/resize/resample.h"

#include "core/autograd/tape.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "core/ops/copy.h"
#include "core/ops/reduce.h"

namespace halftone::detail {
namespace {

template <class Kernel>
Launch<Kernel> start_launch(const std::string& name, const Resampling& axes, const Tensor& result) {
  Launch<Kernel> launch(name);
  launch->height = axes.height;
  launch->width = axes.width;
  launch->channels = static_cast<int>(result.size(1));
  const auto count_for = [&](int64_t rows) {
    return result.size(0) * ceil_div(result.size(2), rows) * result.size(3) * launch->packs();
  };
  // Fewer indices would leave part of a large card idle. A result does not depend on this.
  constexpr int64_t kFewestIndices = 1 << 17;
  while (launch->rows < Kernel::kMostRows && count_for(int64_t{2} * launch->rows) >= kFewestIndices) launch->rows *= 2;
  launch->count = count_for(launch->rows);
  return launch;
}

class PendingResampling : public Pending {
 public:
  PendingResampling(std::string name, Resampled from) : resampled(std::move(from)), name_(std::move(name)) {}

  void compute(const std::vector<Tensor>& outputs) override {
    auto launch = start_launch<Resize>(name_, resampled.axes, outputs[0]);
    launch.read(launch->input, as_rows(resampled.input, resampled.input.dtype()));
    launch.write(launch->output, outputs[0]);
    launch.set_repeat(Repeat::Activation);
    launch.run();
  }

  bool write_into(const Tensor& slice) override {
    compute({slice});
    return true;
  }

  Resampled resampled;
  std::weak_ptr<Node> node;

 private:
  std::string name_;
};

}  // namespace

Tensor Resampling::apply(const std::string& name, const Tensor& input) const {
  // This bounds how deep pending values nest.
  force(input);
  const Tensor output =
      new_channels_last({input.size(0), input.size(1), height.output, width.output}, input.dtype(), input.device());
  const auto pending =
      std::make_shared<PendingResampling>(name, Resampled{needs_tape({input}) ? input : input.detach(), *this});
  defer(pending, {output}, {input});
  Tensor result = with_backward(name, output, {input}, {}, [axes = *this, name](const Backward& context) {
    return std::vector{axes.backward(name + "_backward", context.grad, context.grad.dtype())};
  });
  pending->node = TensorImpl::of(result).node;
  return result;
}

Tensor Resampling::backward(const std::string& name, const Tensor& grad, DType dtype) const {
  // A single pixel, as after a global pool, was only repeated.
  if (height.input == 1 && width.input == 1)
    return channels_last(sum_to(grad, {grad.size(0), grad.size(1), 1, 1}), dtype);
  // One thread gathers a pixel's whole window, so a large one is taken an axis at a time.
  constexpr int kLargestFactor = 4;
  if (height.output > kLargestFactor * height.input && width.output > kLargestFactor * width.input) {
    const Tensor columns = Resampling{height, ResizeAxis::unchanged(width.output)}.backward(name, grad, DType::Float32);
    return Resampling{ResizeAxis::unchanged(height.input), width}.backward(name, columns, dtype);
  }
  Tensor result = new_channels_last({grad.size(0), grad.size(1), height.input, width.input}, dtype, grad.device());
  auto launch = start_launch<ResizeBackward>(name, *this, result);
  launch.read(launch->grad, as_rows(grad, grad.dtype()));
  launch.write(launch->input_grad, result);
  launch.run();
  return result;
}

std::optional<Resampled> bypass_resampling(const Tensor& x) {
  const auto pending = pending_as<PendingResampling>(x);
  if (!pending || pending->resampled.axes.width.map == AxisMap::Reflect) return std::nullopt;
  if (!needs_tape({x})) return Resampled{pending->resampled.input.detach(), pending->resampled.axes};
  if (!may_bypass(x, pending->node)) return std::nullopt;
  TensorImpl::of(x).node->bypassed = true;
  return pending->resampled;
}

}  // namespace halftone::detail
