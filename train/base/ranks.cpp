#include "train/base/ranks.h"

#include <halftone/core/ops.h>

#include "core/comm/collective.h"

namespace halftone::train {

void Sharing::apply_to(Module& model) const {
  if (detail::world() == nullptr) return;
  distribute(model, {.half_reduction = half_reduction, .shard_optimizer = shard_optimizer});
  if (sync_bn || sync_bn_group) convert_sync_batch_norm(model, static_cast<int>(sync_bn_group.value_or(0)));
}

bool is_leader() { return detail::joined_rank() == 0; }

std::vector<std::int64_t> all_gather(const std::vector<std::int64_t>& own) {
  if (detail::joined_size() == 1) return own;
  return detail::gather_over(*detail::world(), "the run's progress", tensor(own)).to_vector<std::int64_t>();
}

}  // namespace halftone::train
