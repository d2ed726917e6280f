#pragma once

#include "layers/chain/fp8_call.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// A layer's tensors in FP16, all channels-last. The last two may be undefined.
struct HalfPasses {
  Tensor input;
  Tensor weight;
  Tensor output_grad;
  Tensor input_grad;
  Tensor weight_grad;
};

/// Runs the layer's passes again in FP8, and adds the differences to its Fp8Comparison.
void compare_with_fp8(const Fp8Call& call, const ConvProblem& problem, int64_t samples, const HalfPasses& half);

}  // namespace halftone::detail
