#pragma once

#include "core/tensor/tensor_impl.h"
#include "layers/conv/fp8/weight_kernels.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

struct Fp8Weights {
  Tensor codes;
  Tensor scales;
};

/// The copy that a forward pass or a data gradient multiplies by. `weight` is channels-last FP16.
Fp8Weights quantize_weights(const ConvProblem& problem, ConvPass pass, const Tensor& weight);

/// That copy's values, as channels-last FP16.
Tensor dequantize_weights(const ConvProblem& problem, ConvPass pass, const Fp8Weights& weights);

/// The kernel for that, without its pointers.
inline DequantizeFilters filters_of(const ConvProblem& problem, ConvPass pass) {
  DequantizeFilters kernel;
  kernel.count = problem.weight_count();
  kernel.taps = problem.height.kernel * problem.width.kernel;
  kernel.channels = problem.in_channels;
  kernel.is_transposed = pass == ConvPass::DataGradient;
  return kernel;
}

}  // namespace halftone::detail
