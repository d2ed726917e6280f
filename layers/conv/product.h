// A pass of a linear layer (ConvProblem::is_linear) as the plain matrix product that a library takes.
#pragma once

#include "core/gemm/gemm.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

/// `left` is the input in forward, and otherwise the output's gradient. `right` is the weight, or for the weight's
/// gradient the input. Both are row-major, and a pitch of 0 stands for rows without gaps.
inline GemmProblem product_of(const ConvProblem& p, ConvPass pass, DType result, MatrixLayout left = {},
                              MatrixLayout right = {}) {
  if (left.pitch == 0) left.pitch = pass == ConvPass::Forward ? p.in_channels : p.out_channels;
  if (right.pitch == 0) right.pitch = p.in_channels;
  left.transposed = pass == ConvPass::WeightGradient;
  right.transposed = pass == ConvPass::Forward;
  const auto sized = [&](int64_t m, int64_t n, int64_t k) {
    return GemmProblem{1, m, n, k, left, right, p.dtype, result, p.tf32};
  };
  switch (pass) {
    case ConvPass::Forward: return sized(p.input_pixels(), p.out_channels, p.in_channels);
    case ConvPass::DataGradient: return sized(p.input_pixels(), p.in_channels, p.out_channels);
    case ConvPass::WeightGradient: return sized(p.out_channels, p.in_channels, p.input_pixels());
  }
  __builtin_unreachable();
}

}  // namespace halftone::detail
