// Group norm as programs for the fusion pass. Sums over the pixels and the passes that apply them see [images, pixels,
// channels], with a coefficient for each image and channel, so their vectors do not depend on the size of a group.
// Small programs over [images, groups, channels of a group] connect them.
#pragma once

#include "core/fusion/describe.h"

namespace halftone::detail {

/// `x`, the output and its gradient are dense and channels-last, and `statistics` holds GroupStatistics as
/// [images, groups, 2].
void describe_group_norm(ProgramBuilder& program, const Tensor& x, const Tensor& weight, const Tensor& bias, float eps,
                         const Tensor& statistics, const Tensor& output);

/// `grads` has those of x, the weight and the bias. Any may be undefined.
void describe_group_norm_backward(ProgramBuilder& program, const Tensor& x, const Tensor& weight,
                                  const Tensor& statistics, const Tensor& output_grad,
                                  const std::vector<Tensor>& grads);

}  // namespace halftone::detail
