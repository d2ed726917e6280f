#include "layers/loss/reduction.h"

#include "core/autograd/loss_kind.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "layers/loss/kernels.h"

namespace halftone::detail {

ReductionSteps steps_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::Mean: return {true, true};
    case Reduction::Sum: return {true, false};
    case Reduction::None: break;
  }
  return {false, false};
}

Tensor mean_or_zero(const Tensor& sum, const Tensor& count) {
  Tensor mean = new_contiguous({}, DType::Float32, sum.device());
  Launch<MeanOrZero> launch("loss_mean");
  launch.read(launch->sum, sum);
  launch.read(launch->divisor, count);
  launch.write(launch->mean, mean);
  launch.run();
  return mean;
}

Tensor marked_as(Reduction reduction, const Tensor& loss, const Tensor& count) {
  set_loss_kind(loss, {count, reduction == Reduction::Sum});
  return loss;
}

}  // namespace halftone::detail
