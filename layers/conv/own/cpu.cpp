#include <memory>

#include "layers/conv/own/kernels.h"

namespace halftone::detail {
namespace {

/// Host memory for the intermediate values that the GPU kernels keep on chip.
class Scratch {
 public:
  Output take(int64_t count, DType dtype) {
    packs_ = std::make_unique_for_overwrite<Pack<float>[]>(ceil_div<int64_t>(count, kPack));
    return {packs_.get(), dtype};
  }

 private:
  std::unique_ptr<Pack<float>[]> packs_;
};

/// The chain's value, without gaps between its rows.
Input after_prologue(const ChainView& chain, Scratch& scratch) {
  if (!chain.has_steps() && chain.source.pitch == chain.channels) return chain.source;
  ChainForward prologue;
  prologue.chain = chain;
  prologue.leading = chain.source;
  prologue.parts = chain_parts(chain, Device::CPU, ChainForward::kLoadsPerRow);
  prologue.output = {scratch.take(chain.rows * chain.channels, chain.dtype), chain.channels};
  prologue.cpu();
  return prologue.output.input();
}

/// `pixels` are the activations after the prologue.
void multiply_joined(ConvProblem problem, const JoinedOperands& joined, const Input& pixels, const Input& weight,
                     const Output& result) {
  std::swap(problem.in_channels, problem.out_channels);
  const int channels = problem.out_channels;
  Scratch operand_memory;
  Scratch sum_memory;
  const Output operand = operand_memory.take(problem.input_count(), problem.dtype);
  const Output sums = sum_memory.take(problem.output_count(), DType::Float32);
  for (int64_t row = 0; row < problem.input_pixels(); ++row) {
    for (int k = 0; k < problem.in_channels; ++k) {
      const float value = k >= joined.seam()             ? pixels.get(row * channels + k - joined.seam())
                          : k < joined.gradient_channels ? joined.gradient.get(row * joined.gradient.pitch + k)
                                                         : 0;
      operand.set(row * problem.in_channels + k, value);
    }
  }
  LibraryConv{problem, ConvPass::Forward, nullptr, operand.input(), weight, sums}.cpu();
  for (int64_t index = 0; index < problem.output_count(); ++index) {
    const float* affine = joined.affine + index % channels;
    result.set(index, fmaf(sums.as<float>()[index], affine[0], affine[channels]));
  }
}

}  // namespace

template <class Pass>
void FusedConv<Pass>::cpu() const {
  Scratch gathered;
  Scratch unkept;
  const Input pixels = after_prologue(activations, gathered);
  const Output target = result ? result : unkept.take(epilogue.chain.rows * epilogue.chain.channels, problem.dtype);
  const bool is_forward = pass == ConvPass::Forward;
  if (joined.gradient) {
    multiply_joined(problem, joined, pixels, weight, target);
  } else {
    LibraryConv{problem, pass, nullptr, is_forward ? pixels : weight, is_forward ? weight : pixels, target}.cpu();
  }
  if (!runs_epilogue) return;
  Pass bound = epilogue;
  bound.leading = {target.input(), epilogue.chain.channels};
  bound.cpu();
}

template void FusedConv<ChainStatistics>::cpu() const;
template void FusedConv<ChainForward>::cpu() const;
template void FusedConv<ChainGradientSums>::cpu() const;

void FusedWeightGradient::cpu() const {
  Scratch gathered;
  Scratch packed;
  ChainView grad;
  grad.rows = problem.output_pixels();
  grad.channels = problem.out_channels;
  grad.dtype = problem.dtype;
  grad.source = output_grad;
  LibraryConv{problem,
              pass,
              nullptr,
              after_prologue(activations, gathered),
              after_prologue(grad, packed),
              {split_k_partials, DType::Float32}}
      .cpu();
  if (bias_partials == nullptr) return;
  std::vector<double> sums(grad.channels);
  for (int64_t row = 0; row < grad.rows; ++row) {
    for (int channel = 0; channel < grad.channels; ++channel)
      sums[channel] += output_grad.get(row * output_grad.pitch + channel);
  }
  for (int channel = 0; channel < grad.channels; ++channel)
    bias_partials[channel] = {static_cast<float>(sums[channel]), 0};
}

void SplitKReduce::cpu() const {
  for (int64_t index = 0; index < weights; ++index) {
    float total = 0;
    for (int split = 0; split < split_k; ++split) total += split_k_partials[split * weights + index];
    weight_grad.set(index, total);
  }
}

}  // namespace halftone::detail
