// The four passes over a chain's rows. Each splits the rows into `parts`, and has a Worker for one pack of channels:
//
//   load(row)              only reads, so that a GPU thread can have several rows in flight
//   use(row, loaded)       computes, stores, and adds to `sums`
//   emit(part, rows)       writes the part's result, once `sums` holds the whole part's (if emits())
#pragma once

#include "layers/chain/view.h"

namespace halftone::detail {

/// How many parts a pass over this chain has on a device.
int chain_parts(const ChainView& chain, Device device);

/// A GPU block covers up to so many packs of channels, and as many rows as its threads allow.
constexpr int kMostPacksPerBlock = 32;
constexpr int kChainBlockThreads = 256;
constexpr int kChainBlocksPerMultiprocessor = 2;

template <class Kernel>
struct ChainPass {
  ChainView chain;
  int parts = 0;

  void cpu() const;
  void gpu(GpuStream stream) const;
};

/// One part's statistics of one channel. Partial results are laid out [channels, parts].
struct alignas(16) Moments {
  float count;
  float mean;
  float squares;  ///< Of the deviations from the mean: M2.
  float unused;
};

struct alignas(8) GradientSums {
  float plain;
  float weighted;  ///< By the norm input's deviation from its mean.
};

struct ChainStatistics : ChainPass<ChainStatistics> {
  /// A pass that follows a convolution starts at the end, which is still in the GPU's cache.
  static constexpr bool kBackToFront = true;
  static constexpr int kStreams = 1;
  Moments* moments = nullptr;

  HT_PORTABLE bool emits() const { return true; }

  template <class Access>
  struct Worker {
    const ChainStatistics& kernel;
    ChainSteps<Access> steps;
    /// Summing deviations from one of the part's own values keeps a large mean from swamping the variance.
    float pivot[kPack];
    float sums[2][kPack] = {};

    HT_PORTABLE Worker(const ChainStatistics& owner, int pack, int64_t row_of_part)
        : kernel(owner), steps(owner.chain, pack) {
      steps.norm_input(load(row_of_part), pivot);
    }
    HT_PORTABLE typename Access::Raw load(int64_t row) const { return steps.load(kernel.chain.source, row); }
    HT_PORTABLE void use(int64_t /*row*/, const typename Access::Raw& source) {
      float values[kPack];
      steps.norm_input(source, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float deviation = values[i] - pivot[i];
        sums[0][i] += deviation;
        sums[1][i] += deviation * deviation;
      }
    }
    HT_PORTABLE void emit(int part, float rows) const {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float offset = sums[0][i] / rows;
        if (i >= steps.width) continue;
        kernel.moments[int64_t{steps.first + i} * kernel.parts + part] = {rows, pivot[i] + offset,
                                                                          sums[1][i] - sums[0][i] * offset, 0};
      }
    }
  };
};

struct ChainForward : ChainPass<ChainForward> {
  static constexpr bool kBackToFront = false;
  static constexpr int kStreams = 2;
  Input addend;
  const float* addend_norm = nullptr;  ///< For an addend that is itself a norm's pending output.
  Output output;
  std::uint8_t* mask = nullptr;  ///< [rows, packs].

  HT_PORTABLE bool emits() const { return false; }

  template <class Access>
  struct Worker {
    struct Loaded {
      typename Access::Raw source;
      typename Access::Raw addend;
    };
    const ChainForward& kernel;
    ChainSteps<Access> steps;
    NormStep<Access> addend_norm;
    float sums[2][kPack] = {};

    HT_PORTABLE Worker(const ChainForward& owner, int pack, int64_t /*row_of_part*/)
        : kernel(owner), steps(owner.chain, pack), addend_norm(owner.addend_norm, owner.chain.channels, steps.first) {}
    HT_PORTABLE Loaded load(int64_t row) const {
      Loaded loaded{steps.load(kernel.chain.source, row), {}};
      if (kernel.addend) loaded.addend = steps.load(kernel.addend, row);
      return loaded;
    }
    HT_PORTABLE void use(int64_t row, const Loaded& loaded) {
      float values[kPack];
      steps.norm_output(loaded.source, values);
      if (kernel.addend) {
        float other[kPack];
        unpack(loaded.addend, other);
        if (kernel.addend_norm != nullptr) addend_norm.apply(other);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) values[i] += other[i];
      }
      if (kernel.mask != nullptr)
        kernel.mask[row * kernel.chain.packs() + steps.first / kPack] = Activation::mask_of(values);
      kernel.chain.last.template apply<Access::kGeneral>(values);
      steps.store(kernel.output, row, values);
    }
    HT_PORTABLE void emit(int /*part*/, float /*rows*/) const {}
  };
};

HT_PORTABLE void emit_sums(GradientSums* target, int parts, int part, int first, int width,
                           const float (&sums)[2][kPack]) {
  HT_UNROLL
  for (int i = 0; i < kPack; ++i) {
    if (i < width) target[int64_t{first + i} * parts + part] = {sums[0][i], sums[1][i]};
  }
}

/// Takes the output's gradient back through the last activation, and sums it for the norm's backward.
struct ChainGradientSums : ChainPass<ChainGradientSums> {
  static constexpr bool kBackToFront = true;
  static constexpr int kStreams = 3;
  Input grad;
  Input second_grad;                   ///< Added to the first.
  const std::uint8_t* mask = nullptr;  ///< Without one, the last activation's input is recomputed.
  Output inner_grad;                   ///< The gradient in front of the last activation, if it is to be kept.
  GradientSums* partial_sums = nullptr;

  HT_PORTABLE bool emits() const { return partial_sums != nullptr; }

  template <class Access>
  struct Worker {
    struct Loaded {
      typename Access::Raw grad;
      typename Access::Raw second_grad;
      typename Access::Raw source;
      unsigned mask;
    };
    const ChainGradientSums& kernel;
    ChainSteps<Access> steps;
    PerChannel mean;
    float sums[2][kPack] = {};

    HT_PORTABLE Worker(const ChainGradientSums& owner, int pack, int64_t /*row_of_part*/)
        : kernel(owner),
          steps(owner.chain, pack),
          mean(Access{}, owner.chain.norm, kMean, owner.chain.channels, steps.first) {}
    HT_PORTABLE Loaded load(int64_t row) const {
      Loaded loaded{steps.load(kernel.grad, row), {}, {}, 0};
      if (kernel.second_grad) loaded.second_grad = steps.load(kernel.second_grad, row);
      if (kernel.chain.norm != nullptr) loaded.source = steps.load(kernel.chain.source, row);
      if (kernel.mask != nullptr) loaded.mask = kernel.mask[row * kernel.chain.packs() + steps.first / kPack];
      return loaded;
    }
    HT_PORTABLE void use(int64_t row, const Loaded& loaded) {
      const ChainView& view = kernel.chain;
      float grads[kPack];
      float values[kPack];
      unpack(loaded.grad, grads);
      if (kernel.second_grad) {
        unpack(loaded.second_grad, values);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) grads[i] = Access::rounded(view.dtype, grads[i] + values[i]);
      }
      steps.norm_input(loaded.source, values);
      float deviations[kPack];
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) deviations[i] = values[i] - mean.of[i];
      if (kernel.mask != nullptr) {
        view.last.backward(loaded.mask, grads);
      } else if (view.last) {
        steps.norm.apply(values);
        view.last.backward<Access::kGeneral>(values, grads);
      }
      if (kernel.inner_grad) steps.store(kernel.inner_grad, row, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        sums[0][i] += grads[i];
        sums[1][i] += grads[i] * deviations[i];
      }
    }
    HT_PORTABLE void emit(int part, float /*rows*/) const {
      emit_sums(kernel.partial_sums, kernel.parts, part, steps.first, steps.width, sums);
    }
  };
};

/// The rows of the FP32 table [kCorrectionRows, channels] that accounts for batch statistics depending on the input:
/// the norm input's gradient is grad * scale + (x - centre) * slope + offset.
enum CorrectionRow : std::uint8_t { kSlope, kOffset, kCorrectionRows };

/// Takes the gradient back to the source, and sums it for the bias. The chain has no last activation if the gradient
/// has been through it already.
struct ChainSourceGradient : ChainPass<ChainSourceGradient> {
  static constexpr bool kBackToFront = false;
  static constexpr int kStreams = 2;
  Input grad;
  const float* correction = nullptr;
  Output source_grad;
  GradientSums* partial_sums = nullptr;

  HT_PORTABLE bool emits() const { return partial_sums != nullptr; }

  template <class Access>
  struct Worker {
    struct Loaded {
      typename Access::Raw grad;
      typename Access::Raw source;
    };
    const ChainSourceGradient& kernel;
    ChainSteps<Access> steps;
    PerChannel slope;
    PerChannel offset;
    float sums[2][kPack] = {};

    HT_PORTABLE Worker(const ChainSourceGradient& owner, int pack, int64_t /*row_of_part*/)
        : kernel(owner),
          steps(owner.chain, pack),
          slope(Access{}, owner.correction, kSlope, owner.chain.channels, steps.first),
          offset(Access{}, owner.correction, kOffset, owner.chain.channels, steps.first) {}
    HT_PORTABLE Loaded load(int64_t row) const {
      Loaded loaded{steps.load(kernel.grad, row), {}};
      if (kernel.chain.source) loaded.source = steps.load(kernel.chain.source, row);
      return loaded;
    }
    HT_PORTABLE void use(int64_t row, const Loaded& loaded) {
      const ChainView& view = kernel.chain;
      float grads[kPack];
      float values[kPack];
      unpack(loaded.grad, grads);
      if (view.last) {
        steps.norm_output(loaded.source, values);
        view.last.backward<Access::kGeneral>(values, grads);
      }
      if (view.norm != nullptr) {
        steps.norm_input(loaded.source, values);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) {
          grads[i] =
              fmaf(grads[i], steps.norm.scale.of[i], fmaf(steps.norm.centred(i, values[i]), slope.of[i], offset.of[i]));
        }
      }
      if (view.before_norm) {
        steps.biased(loaded.source, values);
        view.before_norm.backward<Access::kGeneral>(values, grads);
      }
      steps.store(kernel.source_grad, row, grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[0][i] += grads[i];
    }
    HT_PORTABLE void emit(int part, float /*rows*/) const {
      emit_sums(kernel.partial_sums, kernel.parts, part, steps.first, steps.width, sums);
    }
  };
};

}  // namespace halftone::detail
