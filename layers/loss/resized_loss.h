// Cross-entropy fused with the resizing before it, so that nothing as large as the resized scores is ever stored.
#pragma once

#include "core/launch/kernel_launch.h"
#include "layers/loss/resized_kernels.h"
#include "layers/resize/resample.h"

namespace halftone::detail {

struct ResizedCrossEntropy {
  Resampling axes;
  ClassWeighting weighting;
  int64_t classes = 0;
  DType dtype = DType::Float32;  ///< Of the scores.

  /// Fills `terms`, which are the targets' losses and then their weights. Returns what backward() needs.
  std::vector<Tensor> forward(const Tensor& scores, const Tensor& target, const Tensor& class_weights,
                              const char* bad_label, const Tensor& terms) const;
  /// The gradient of the scores before resizing. `divisor` is a mean's.
  Tensor backward(const std::vector<Tensor>& saved, const Tensor& grad, const Tensor& divisor) const;
};

}  // namespace halftone::detail
