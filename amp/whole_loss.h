#pragma once

#include "core/comm/collective.h"

namespace halftone::detail {

/// The loss of the batch that the ranks share. All three are FP32 scalars on the device.
struct WholeLoss {
  Tensor value;
  Tensor targets;  ///< Defined for a mean.
  /// What this rank's loss must be multiplied by, for the mean of the ranks' gradients to be the whole loss's. It goes
  /// into the backward pass and not into the buckets, because synchronised norms mix the ranks' gradients on the way.
  Tensor weight;
};

/// A loss function's mean is weighted by its targets and its sum is added. Any other loss is averaged.
WholeLoss combine_losses(Communicator& ranks, const Tensor& loss);

}  // namespace halftone::detail
