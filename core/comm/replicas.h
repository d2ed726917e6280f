// What an optimizer needs of a model that every rank holds a copy of. The folder `distributed` implements it.
#pragma once

#include "core/comm/collective.h"

namespace halftone::detail {

/// Attached to each parameter of a distributed model.
class Replicas {
 public:
  Replicas(Communicator& all, bool is_sharded) : ranks(all), sharded(is_sharded) {}
  virtual ~Replicas() = default;
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;

  /// Gives every trainable parameter the ranks' mean gradient, and their models' norms the mean running statistics.
  /// Returns an FP32 for each parameter, which is 0 if it had a gradient on no rank.
  virtual Tensor average_gradients(const std::vector<Tensor>& parameters) = 0;
  /// Completes sharded parameters, after every rank has updated its own part of them.
  virtual void share_updates(const std::vector<Tensor>& parameters) = 0;

  Communicator& ranks;
  /// Each rank keeps the master and the moments of only a part of every parameter: the same number of whole packs on
  /// each, in the order of memory, as far as the parameter goes.
  const bool sharded;
};

/// Null unless the parameter is distributed.
Replicas* replicas_of(const Tensor& parameter);
/// Those of the first parameter, or null. Throws if only some of the trainable ones have any.
Replicas* replicas_of(std::string_view op, const std::vector<Tensor>& parameters);

bool is_sharded(const Tensor& parameter);
/// The elements in a rank's part of a sharded parameter. The last parts may stop short of that.
int64_t part_size(const Tensor& parameter);

// `whole` is laid out as the parameter. Unless that is sharded, these return their second argument.
/// A view, as one row.
Tensor own_part(const Tensor& parameter, const Tensor& whole);
/// A copy, so that the whole can be freed.
Tensor kept_part(const Tensor& parameter, const Tensor& whole);
/// A collective.
Tensor gather_whole(const Tensor& parameter, const Tensor& part);
/// For any value that broadcasts to the parameter.
Tensor part_of_value(const Tensor& parameter, const Tensor& value);

}  // namespace halftone::detail
