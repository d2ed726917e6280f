// Reducing a distributed model's gradients.
#pragma once

#include <halftone/distributed/distributed.h>

#include "core/comm/replicas.h"
#include "core/module/module_impl.h"

namespace halftone::detail {

/// The buckets hold the trainable parameters from the last to the first, so their order depends on the optimizer alone,
/// and not on the gradients that a rank happens to have. They are launched at the optimizer's step, and so once for
/// any number of backward passes. A plan then moves each up to where its gradients are ready.
class Buckets : public Replicas {
 public:
  Buckets(Communicator& all, Module& model, const DistributeOptions& options)
      : Replicas(all, options.shard_optimizer), model_(ModuleImpl::of(model).weak_from_this()), options_(options) {}

  Tensor average_gradients(const std::vector<Tensor>& parameters) override;
  void share_updates(const std::vector<Tensor>& parameters) override;

 private:
  /// Those that this step may have made differ between the ranks.
  void list_running_statistics(std::vector<Tensor>& statistics) const;
  void reduce_bucket(const std::vector<Tensor>& parameters, int number) const;

  std::weak_ptr<ModuleImpl> model_;
  DistributeOptions options_;
};

}  // namespace halftone::detail
