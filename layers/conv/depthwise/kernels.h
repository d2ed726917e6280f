// Depthwise convolutions on tensor cores (products.h), with the same prologues and epilogues as own/kernels.h.
// The CPU runs these launches as it does those, and ignores the tiling.
#pragma once

#include "layers/conv/depthwise/tiling.h"
#include "layers/conv/own/kernels.h"

namespace halftone::detail {

template <class Pass>
struct DepthwiseConv : OwnConv {
  DepthwiseTiling tiling;
  Input weight;
  Output result;  ///< Null if only the epilogue needs it.
  Pass epilogue;
  bool runs_epilogue = false;

  void cpu() const { FusedConv<Pass>{*this, {}, weight, {}, result, epilogue, runs_epilogue}.cpu(); }
  void gpu(GpuStream stream) const;
};

struct DepthwiseWeightGradient : OwnConv {
  DepthwiseTiling tiling;
  InputRows output_grad;
  float* split_k_partials = nullptr;      ///< [parts, weights].
  GradientSums* bias_partials = nullptr;  ///< [channels, parts]. May be null.

  void cpu() const { FusedWeightGradient{*this, {}, output_grad, split_k_partials, bias_partials}.cpu(); }
  void gpu(GpuStream stream) const;
};

}  // namespace halftone::detail
