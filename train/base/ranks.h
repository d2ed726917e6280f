// What the training loop needs in order to run on several ranks.
#pragma once

#include <halftone/distributed/distributed.h>

#include <optional>

namespace halftone::train {

/// How the ranks share a model. With one rank none of it matters.
struct Sharing {
  bool sync_bn = false;
  std::optional<std::int64_t> sync_bn_group;  ///< Implies `sync_bn`.
  bool half_reduction = false;
  bool shard_optimizer = false;

  /// Distributes the model, if the process has joined a job.
  void apply_to(Module& model) const;
};

/// Whether this is the one rank that prints and writes.
bool is_leader();

/// Concatenates every rank's numbers, in rank order. With several ranks it waits for the device.
std::vector<std::int64_t> all_gather(const std::vector<std::int64_t>& own);

}  // namespace halftone::train
