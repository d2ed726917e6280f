#include "amp/whole_loss.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/autograd/loss_kind.h"

namespace halftone::detail {

WholeLoss combine_losses(Communicator& ranks, const Tensor& loss) {
  const NoGrad no_grad;
  const auto [mean_count, is_sum, is_declared] = loss_kind(loss);
  const Tensor value = loss.detach().to(DType::Float32).reshape({});
  const TensorOptions beside{.device = loss.device()};
  if (is_sum) return {sum_over(ranks, "a summed loss", value), {}, full({}, ranks.size, beside)};
  if (!mean_count.defined()) return {sum_over(ranks, "a loss", value / ranks.size), {}, ones({}, beside)};

  const Tensor sums = sum_over(ranks, "a mean loss", stack({value * mean_count, mean_count}));
  const Tensor targets = sums.select(0, 1);
  const Tensor divisor = where(targets == 0, 1, targets);
  return {sums.select(0, 0) / divisor, targets, mean_count * ranks.size / divisor};
}

}  // namespace halftone::detail
