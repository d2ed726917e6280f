#include <algorithm>
#include <memory>

#include "core/launch/kernel_launch.h"
#include "layers/conv/fp8/weights.h"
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

/// Reads an element, or a code without its scale.
float element_of(const Input& input, int64_t index, Fp8Format format = Fp8Format::E4M3) {
  if (input.dtype != DType::UInt8) return input.get(index);
  const std::uint8_t code = input.as<std::uint8_t>()[index];
  return format == Fp8Format::E4M3 ? decode<Fp8Format::E4M3>(code) : decode<Fp8Format::E5M2>(code);
}

/// In FP32, since tensor cores keep the products of a gradient that FP16 would round to zero.
Input dequantized_operand(const ChainView& chain, Scratch& scratch) {
  const Output values = scratch.take(chain.rows * chain.channels, DType::Float32);
  const Fp8Coding& coding = chain.source_coding;
  float table[256];
  for (std::uint8_t code = 0; float& value : table) {
    value = element_of({&code, DType::UInt8}, 0, coding.format) * coding.scale->scale;
    ++code;
  }
  std::transform(chain.source.as<std::uint8_t>(), chain.source.as<std::uint8_t>() + chain.rows * chain.channels,
                 values.as<float>(), [&](std::uint8_t code) { return table[code]; });
  return values.input();
}

/// The chain's value, without gaps between its rows.
Input after_prologue(const ChainView& chain, Scratch& scratch) {
  if (chain.source_coding) return dequantized_operand(chain, scratch);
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
  const int seam = weight.dtype == DType::UInt8 ? joined.fp8_seam() : joined.seam();
  Scratch weight_memory;
  const Output weights = weight_memory.take(problem.weight_count(), DType::Float32);
  for (int64_t index = 0; index < problem.weight_count(); ++index) weights.set(index, element_of(weight, index));
  Scratch operand_memory;
  Scratch sum_memory;
  const Output operand = operand_memory.take(problem.input_count(), problem.dtype);
  const Output sums = sum_memory.take(problem.output_count(), DType::Float32);
  for (int64_t row = 0; row < problem.input_pixels(); ++row) {
    for (int k = 0; k < problem.in_channels; ++k) {
      const float value = k >= seam                      ? element_of(pixels, row * channels + k - seam)
                          : k < joined.gradient_channels ? element_of(joined.gradient, row * joined.gradient.pitch + k)
                                                         : 0;
      operand.set(row * problem.in_channels + k, value);
    }
  }
  LibraryConv{problem, ConvPass::Forward, nullptr, operand.input(), weights.input(), sums}.cpu();
  for (int64_t index = 0; index < problem.output_count(); ++index) {
    const float* affine = joined.affine + index % channels;
    result.set(index, fmaf(sums.as<float>()[index], affine[0], affine[channels]));
  }
}

template <class Pass>
Input dequantized_filters(const FusedConv<Pass>& conv, Scratch& scratch) {
  DequantizeFilters kernel = filters_of(conv.problem, conv.pass);
  kernel.codes = conv.weight.template as<std::uint8_t>();
  kernel.scales = conv.weight_scales;
  kernel.weight = scratch.take(kernel.count, DType::Float32);
  run_on_cpu(kernel);
  return kernel.weight.input();
}

void quantize_result(const ChainView& shape, const Input& halves, const Output& codes, const Fp8Coding& coding) {
  ChainForward copy;
  copy.chain.rows = shape.rows;
  copy.chain.channels = shape.channels;
  copy.chain.dtype = shape.dtype;
  copy.codes = Codes::Mixed;
  copy.parts = chain_parts(copy.chain, Device::CPU, ChainForward::kLoadsPerRow);
  copy.leading = {halves, shape.channels};
  copy.output = {codes, shape.channels};
  copy.output_coding = coding;
  copy.cpu();
}

}  // namespace

template <class Pass>
void FusedConv<Pass>::cpu() const {
  Scratch gathered;
  Scratch unkept;
  Scratch widened;
  const Input pixels = is_fp8() && joined.gradient ? Input{activations.source} : after_prologue(activations, gathered);
  const Output target =
      result && !result_coding ? result : unkept.take(epilogue.chain.rows * epilogue.chain.channels, problem.dtype);
  const bool is_forward = pass == ConvPass::Forward;
  if (joined.gradient) {
    multiply_joined(problem, joined, pixels, weight, target);
  } else {
    const Input filters = is_fp8() ? dequantized_filters(*this, widened) : weight;
    LibraryConv{problem, pass, nullptr, is_forward ? pixels : filters, is_forward ? filters : pixels, target}.cpu();
  }
  if (result_coding) quantize_result(epilogue.chain, target.input(), result, result_coding);
  if (!runs_epilogue) return;
  Pass bound = epilogue;
  bound.leading = {target.input(), epilogue.chain.channels};
  if (bound.codes == Codes::All) bound.codes = Codes::Mixed;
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
  grad.source_coding = grad_coding;
  const Input gradients = after_prologue(grad, packed);
  LibraryConv{
      problem, pass, nullptr, after_prologue(activations, gathered), gradients, {split_k_partials, DType::Float32}}
      .cpu();
  if (bias_partials == nullptr) return;
  std::vector<double> sums(grad.channels);
  for (int64_t row = 0; row < grad.rows; ++row) {
    for (int channel = 0; channel < grad.channels; ++channel)
      sums[channel] += gradients.get(row * grad.channels + channel);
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
