// Rewrites a half convolution so that its input has whole packs of channels (see fold_kernels.h).
#pragma once

#include <halftone/core/tensor.h>

#include "layers/conv/fold_kernels.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// How one tensor is folded. Its functions work off the tape.
struct Folding {
  FoldShape shape;
  DType dtype = DType::Float32;
  bool changes_shape = false;

  /// The tensor as the passes take it.
  Tensor fold(const Tensor& plain) const;
  Tensor unfold(const Tensor& folded_grad) const;
};

struct FoldedConv {
  ConvProblem problem;
  Folding input;
  Folding weight;
};

FoldedConv fold_conv(const ConvProblem& plain);

}  // namespace halftone::detail
