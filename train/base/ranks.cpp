#include "train/base/ranks.h"

#include <halftone/core/ops.h>

#include "core/comm/collective.h"
#include "core/comm/replicas.h"

namespace halftone::train {

void Sharing::apply_to(Module& model) const {
  if (is_off) return;
  const std::vector<Tensor> parameters = model.parameters();
  if (detail::world() == nullptr || (!parameters.empty() && detail::replicas_of(parameters.front()) != nullptr)) return;
  distribute(model, {.half_reduction = half_reduction, .shard_optimizer = shard_optimizer});
  if (sync_bn || sync_bn_group) convert_sync_batch_norm(model, static_cast<int>(sync_bn_group.value_or(0)));
}

bool is_leader() { return detail::joined_rank() == 0; }

std::vector<std::int64_t> all_gather(const std::vector<std::int64_t>& own) {
  if (detail::joined_size() == 1) return own;
  return detail::gather_over(*detail::world(), "the run's progress", tensor(own)).to_vector<std::int64_t>();
}

std::string all_gather_bytes(const char* purpose, std::string own) {
  if (detail::world() == nullptr) return own;
  std::string all;
  for (const std::string& part : detail::gather_texts(*detail::world(), purpose, own)) all += part;
  return all;
}

void rethrow_on_all_ranks(const std::exception_ptr& own) {
  if (detail::joined_size() > 1) {
    std::string message;
    try {
      if (own) std::rethrow_exception(own);
    } catch (const std::exception& problem) {
      message = "rank " + std::to_string(detail::joined_rank()) + ": " + problem.what();
    }
    for (const std::string& each : detail::gather_texts(*detail::world(), "the ranks' errors", message)) {
      if (!each.empty()) throw SharedError(each);
    }
  }
  if (own) std::rethrow_exception(own);
}

}  // namespace halftone::train
