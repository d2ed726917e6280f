// Joins a norm by moments (algebra.h) to the tape. The convolution and the chain stay two nodes, and the gradient
// between them is pending. The convolution's node looks into it, and any other reader, such as a hook, computes it.
#pragma once

#include "layers/conv/moments/algebra.h"

namespace halftone::detail {

struct ChainByMoments {
  Chain chain;  ///< Ready for its norm. The old chain's bias has become part of `lacking`.
  Tensor moments;
  Tensor lacking;  ///< As in MeasuredOutput.
};

/// If a training norm that is about to be appended to `chain` should work by moments, takes its statistics that way.
std::optional<ChainByMoments> try_moments(const Chain& chain);

/// The gradients of the convolution whose result has the storage `output`, if `grad` comes from its norm by moments.
std::optional<ConvGradients> gradients_by_moments(const Tensor& grad, const std::weak_ptr<Storage>& output,
                                                  bool to_input, bool to_weight);

}  // namespace halftone::detail
