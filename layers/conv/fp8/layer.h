// A convolution or a linear layer under FP8, on the tape.
#pragma once

#include "core/tensor/tensor_impl.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

struct ProductArguments {
  std::string_view op;
  ConvProblem problem;
  Tensor input;
  Tensor weight;
  Tensor bias{};  ///< It is not added, but gets its gradient from this node.
  /// How many independent samples the input holds, along its first dimension.
  int64_t samples = 0;
};

/// The product, if the weight's layer runs in FP8 or is being calibrated. Otherwise undefined.
Tensor try_fp8(const ProductArguments& given);

}  // namespace halftone::detail
