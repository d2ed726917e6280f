#include "train/tasks/classification/accuracy.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/comm/collective.h"

namespace halftone::train {

Tensor loss_and_hits(const Tensor& logits, const Tensor& labels) {
  return stack({cross_entropy(logits, labels, {.reduction = Reduction::Sum}), sum(argmax(logits, 1) == labels)});
}

Record accuracy_over(std::int64_t batches, std::int64_t samples,
                     const std::function<Tensor(std::int64_t)>& score_batch) {
  // The ranks take whole batches in turn, so the sums are the same whatever their number.
  const Tensor table = zeros({batches, 2});
  for (std::int64_t index = detail::joined_rank(); index < batches; index += detail::joined_size()) {
    table.select(0, index).copy_(score_batch(index));
  }
  if (detail::world() != nullptr) detail::sum_over(*detail::world(), "the scores", table, table);

  // Added on the host, where doubles count any number of samples exactly.
  const std::vector<double> sums = table.to_vector<double>();
  double loss = 0;
  double correct = 0;
  for (std::size_t i = 0; i < sums.size(); i += 2) {
    loss += sums[i];
    correct += sums[i + 1];
  }
  const auto count = static_cast<double>(samples);
  return {{"samples", samples}, {"loss", rounded(loss / count, 6)}, {"accuracy", rounded(100 * correct / count, 4)}};
}

}  // namespace halftone::train
