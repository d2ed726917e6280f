#include <memory>

#include "layers/conv/own/kernels.h"

namespace halftone::detail {
namespace {

/// Room for what a GPU keeps on the chip.
class Scratch {
 public:
  Output take(int64_t count, DType dtype) {
    packs_ = std::make_unique_for_overwrite<Pack<float>[]>(ceil_div<int64_t>(count, kPack));
    return {packs_.get(), dtype};
  }

 private:
  std::unique_ptr<Pack<float>[]> packs_;
};

Input after_prologue(const OwnConv& kernel, Scratch& scratch) {
  const ChainView& chain = kernel.activations;
  if (!kernel.has_prologue()) return chain.source;
  ChainForward prologue;
  prologue.chain = chain;
  prologue.leading = chain.source;
  prologue.parts = chain_parts(chain, Device::CPU);
  prologue.output = scratch.take(chain.rows * chain.channels, chain.dtype);
  prologue.cpu();
  return prologue.output.input();
}

}  // namespace

template <class Pass>
void FusedConv<Pass>::cpu() const {
  Scratch gathered;
  Scratch unkept;
  const Input pixels = after_prologue(*this, gathered);
  const Output target = result ? result : unkept.take(epilogue.chain.rows * epilogue.chain.channels, problem.dtype);
  const bool is_forward = pass == ConvPass::Forward;
  LibraryConv{problem, pass, nullptr, is_forward ? pixels : weight, is_forward ? weight : pixels, target}.cpu();
  if (!runs_epilogue) return;
  Pass bound = epilogue;
  bound.leading = target.input();
  bound.cpu();
}

template void FusedConv<ChainStatistics>::cpu() const;
template void FusedConv<ChainForward>::cpu() const;
template void FusedConv<ChainGradientSums>::cpu() const;

void FusedWeightGradient::cpu() const {
  Scratch gathered;
  LibraryConv{problem, pass, nullptr, after_prologue(*this, gathered), output_grad, {split_sums, DType::Float32}}.cpu();
}

void SumSplits::cpu() const {
  for (int64_t index = 0; index < weights; ++index) {
    float total = 0;
    for (int split = 0; split < splits; ++split) total += split_sums[split * weights + index];
    weight_grad.set(index, total);
  }
}

}  // namespace halftone::detail
