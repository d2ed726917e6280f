// The project's own convolutions: implicit GEMMs on tensor cores, with a chain's steps applied to the activations as
// they are loaded (the prologue) and one of a chain's passes run on the result before it leaves the chip (the
// epilogue). The epilogue sees the result rounded to its type, so fusing changes no value but the order of sums.
//
// In FP8 both operands are codes, there is no prologue, and the weights are [result channels, taps,
// K channels] in a data gradient too. The result is scaled back and rounded to FP16 before the epilogue sees it.
//
// The CPU runs the same launches, in any floating type, as the three steps one after another. It ignores the tiling.
#pragma once

#include "layers/chain/kernels.h"
#include "layers/conv/own/tiling.h"

namespace halftone::detail {

struct OwnConv {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  ChainView activations;  ///< Its source is the gathered tensor, and any steps are the prologue.

  HT_PORTABLE bool has_prologue() const { return activations.has_steps(); }
  bool is_fp8() const { return activations.source.dtype == DType::UInt8; }
};

/// For the data gradient of a 1x1 convolution whose norm works by moments (conv/moments/algebra.h). K runs over
/// `gradient`, padded to whole blocks of channels, and then over the activations. The weights are [result channels, K].
struct JoinedOperands {
  InputRows gradient;  ///< Null in any other convolution.
  int gradient_channels = 0;
  /// [2, result channels]: the accumulators' scale and offset, before they are rounded.
  const float* affine = nullptr;

  /// Where along K the activations start.
  HT_PORTABLE int seam() const { return ceil_div(gradient_channels, kBlock) * kBlock; }
  /// The same for codes. Their scales are folded into the weights.
  HT_PORTABLE int fp8_seam() const { return ceil_div(gradient_channels, 2 * kBlock) * 2 * kBlock; }
};

/// A forward pass with ChainStatistics or ChainForward, or a data gradient with ChainGradientSums.
template <class Pass>
struct FusedConv : OwnConv {
  ConvTiling tiling;
  Input weight;
  JoinedOperands joined;
  Output result;  ///< Null if only the epilogue needs it. It holds codes if, and only if, the epilogue has Codes::All.
  Pass epilogue;
  bool runs_epilogue = false;            ///< If not, the epilogue only gives the result's shape.
  const float* weight_scales = nullptr;  ///< In FP8: one for each result channel.
  Fp8Coding result_coding{};

  bool is_smooth() const { return activations.is_smooth() || epilogue.chain.is_smooth(); }
  void cpu() const;
  void gpu(GpuStream stream) const;
};

struct FusedWeightGradient : OwnConv {
  WeightTiling tiling;
  InputRows output_grad;
  float* split_k_partials = nullptr;      ///< [split_k, weights]. On the CPU split_k is 1.
  GradientSums* bias_partials = nullptr;  ///< [out_channels, tiling.bias_parts()], or one part on the CPU. May be null.
  Fp8Coding grad_coding{};

  void cpu() const;
  void gpu(GpuStream stream) const;
};

/// Sums the split-K partial results, in a fixed order so that the gradient is deterministic.
struct SplitKReduce {
  int64_t weights = 0;  ///< A multiple of kPack.
  int split_k = 0;
  const float* split_k_partials = nullptr;
  Output weight_grad;

  void cpu() const;
  void gpu(GpuStream stream) const;
};

template <bool kSmooth, class Pass>
void run_on_hopper(const FusedConv<Pass>& kernel, GpuStream stream);
void run_on_hopper(const FusedWeightGradient& kernel, GpuStream stream);
void run_joined_on_hopper(const FusedConv<ChainGradientSums>& kernel, GpuStream stream);
template <Codes kCodes, class Pass>
void run_fp8_on_hopper(const FusedConv<Pass>& kernel, GpuStream stream);
void run_fp8_on_hopper(const FusedWeightGradient& kernel, GpuStream stream);
template <class Pass>
void run_in_clusters(const FusedConv<Pass>& kernel, GpuStream stream);

}  // namespace halftone::detail
