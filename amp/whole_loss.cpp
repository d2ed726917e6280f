#include "amp/whole_loss.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

WholeLoss combine_losses(Communicator& ranks, const Tensor& loss) {
  const NoGrad no_grad;
  const TensorImpl& impl = TensorImpl::of(loss);
  const Tensor value = loss.detach().to(DType::Float32).reshape({});
  const TensorOptions beside{.device = loss.device()};
  if (impl.is_summed_loss) return {sum_over(ranks, "a summed loss", value), {}, full({}, ranks.size, beside)};
  if (!impl.mean_count.defined()) return {sum_over(ranks, "a loss", value / ranks.size), {}, ones({}, beside)};

  const Tensor sums = sum_over(ranks, "a mean loss", stack({value * impl.mean_count, impl.mean_count}));
  const Tensor targets = sums.select(0, 1);
  const Tensor divisor = where(targets == 0, 1, targets);
  return {sums.select(0, 0) / divisor, targets, impl.mean_count * ranks.size / divisor};
}

}  // namespace halftone::detail
