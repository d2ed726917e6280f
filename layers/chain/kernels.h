// The kernels of a chain (see chain.h). Each is a pass over [rows, channels], where a row is an NHWC pixel. Its main
// input, `leading`, is either read from memory (walk.cuh) or handed over on chip, when the pass is the epilogue of the
// kernel that computes it (conv/own/fusions.cuh). A Worker is one thread's state, for one pack of channels:
//
//   load(row)                    reads the other inputs, and only reads, so that several rows can be in flight
//   start(leading)               sees one row before any is used
//   use(row, leading, loaded)    computes, stores, and adds to `sums`
//   finish()                     ends the work on the rows
//   partial(i, rows)             the result for one channel, from `sums` over that many rows
//
// kLoadsPerRow counts the packs that a thread loads for a row; prefetched_input() names up to two inputs to prefetch.
// The rows are split into `parts`, one to a block, whose per-channel sums [channels, parts] are merged by finish.h.
#pragma once

#include "layers/chain/view.h"

namespace halftone::detail {

/// How many parts a pass over this chain has on a device.
int chain_parts(const ChainView& chain, Device device, int loads_per_row);

/// A GPU block covers up to this many packs of channels, and as many rows as its threads allow.
constexpr int kMostPacksPerBlock = 32;
constexpr int kChainBlockThreads = 256;
constexpr int kChainBlocksPerMultiprocessor = 2;

/// About 128 bytes in flight for each thread keep the memory busy without spilling registers.
constexpr int rows_in_flight(int pack_bytes, int loads_per_row) { return greater(128 / pack_bytes / loads_per_row, 1); }

struct alignas(16) Moments {
  float count;
  float mean;
  float squares;  ///< Of the deviations from the mean: M2.
  float unused;

  HT_PORTABLE void merge(const Moments& other) {
    if (other.count == 0) return;
    const float distance = other.mean - mean;
    const float share = other.count / (count + other.count);
    mean += distance * share;
    squares += other.squares + distance * distance * share * count;
    count += other.count;
  }
};

struct alignas(8) GradientSums {
  float plain;
  float weighted;  ///< By the norm input's deviation from its mean.

  HT_PORTABLE void merge(const GradientSums& other) {
    plain += other.plain;
    weighted += other.weighted;
  }
};

template <class Kernel, class PartialResult>
struct ChainPass {
  using Partial = PartialResult;

  ChainView chain;
  InputRows leading;
  Codes codes = Codes::None;
  Partial* partials = nullptr;  ///< Null if the pass sums nothing.
  int parts = 0;

  void cpu() const;
  void gpu(GpuStream stream) const;
};

template <class Kernel, class Visit>
void visit_access_of(const Kernel& pass, const Visit& visit) {
  if constexpr (Kernel::kTakesCodes) {
    if (pass.codes != Codes::None) return pass.codes == Codes::All ? visit(Fp8Access{}) : visit(MixedAccess{});
  }
  visit_fastest_access(pass.chain, visit);
}

template <class Kernel, class Access>
struct ChainWorker {
  using Raw = typename Access::Raw;

  const Kernel& kernel;
  ChainSteps<Access> steps;
  float sums[2][kPack] = {};

  HT_PORTABLE ChainWorker(const Kernel& owner, int pack) : kernel(owner), steps(owner.chain, pack) {}
  HT_PORTABLE Raw lead(int64_t row) const { return steps.load(kernel.leading, row); }
  HT_PORTABLE Raw leading_of(const Raw& lead) const { return lead; }
  HT_PORTABLE void start(const Raw& /*leading*/) {}
  HT_PORTABLE void finish() const {}
  HT_PORTABLE GradientSums partial(int i, float /*rows*/) const { return {sums[0][i], sums[1][i]}; }
  HT_PORTABLE void add_to_sums(int i, float term, float weight) {
    if constexpr (Access::kPredicated) {
      add_if(steps.is_live, sums[0][i], sums[1][i], term, weight);
    } else {
      sums[0][i] += term;
      sums[1][i] += term * weight;
    }
  }
};

/// Writes one part's per-channel results. The worker's sums must already be reduced over the part's threads.
template <class Worker>
HT_PORTABLE void emit_partials(const Worker& worker, int part, float rows) {
  HT_UNROLL
  for (int i = 0; i < kPack; ++i) {
    if (i >= worker.steps.width) continue;
    worker.kernel.partials[int64_t{worker.steps.first + i} * worker.kernel.parts + part] = worker.partial(i, rows);
  }
}

/// Batch norm's statistics: each channel's mean and M2 of before_norm(source + bias). `leading` is the source.
struct ChainStatistics : ChainPass<ChainStatistics, Moments> {
  /// The convolution before this pass wrote the last rows last, so those are still in L2.
  static constexpr bool kBackToFront = true;
  static constexpr int kLoadsPerRow = 1;
  static constexpr bool kTakesCodes = false;

  OutputRows copy;  ///< If set, the source is also copied here: its slice of a concatenation.

  template <class Access>
  struct Worker : ChainWorker<ChainStatistics, Access> {
    using Base = ChainWorker<ChainStatistics, Access>;
    using Base::Base, Base::kernel, Base::steps, Base::sums;
    struct Loaded {};

    /// Summing deviations from one of the rows' own values keeps a large mean from swamping the variance.
    float pivot[kPack] = {};

    HT_PORTABLE Loaded load(int64_t /*row*/) const { return {}; }
    template <class Leading>
    HT_PORTABLE void start(const Leading& source) {
      steps.norm_input(source, pivot);
    }
    template <class Leading>
    HT_PORTABLE void use(int64_t row, const Leading& source, const Loaded& /*loaded*/) {
      float values[kPack];
      if (kernel.copy) {
        unpack(source, values);
        steps.store(kernel.copy, row, values);
      }
      steps.norm_input(source, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float deviation = values[i] - pivot[i];
        Base::add_to_sums(i, deviation, deviation);
      }
    }
    HT_PORTABLE Moments partial(int i, float rows) const {
      const float offset = rows > 0 ? sums[0][i] / rows : 0;
      return {rows, pivot[i] + offset, sums[1][i] - sums[0][i] * offset, 0};
    }
  };
};

/// Computes the whole chain and stores its value. `leading` is the source.
struct ChainForward : ChainPass<ChainForward, GradientSums> {
  static constexpr bool kBackToFront = false;
  static constexpr int kLoadsPerRow = 2;
  static constexpr bool kTakesCodes = true;
  Input addend;
  Fp8Coding addend_coding;
  const float* addend_norm = nullptr;  ///< For an addend that is itself a norm's pending output.
  bool addend_relu = false;            ///< That norm has a ReLU behind it. Never set in an epilogue.
  OutputRows output;
  Fp8Coding output_coding;       ///< It has a frame only under Codes::Mixed.
  std::uint8_t* mask = nullptr;  ///< [rows, packs].
  bool keeps_source = false;     ///< In an FP8 epilogue: whether the convolution stores its own result too.

  HT_PORTABLE InputRows prefetched_input(int index) const { return {index == 0 ? addend : Input{}, chain.channels}; }

  template <class Access>
  struct Worker : ChainWorker<ChainForward, Access> {
    using Base = ChainWorker<ChainForward, Access>;
    using Base::kernel, Base::steps;
    using Raw = typename Access::Raw;
    using Loaded = Raw;

    static constexpr Codes kCodes = Access::kCodes;

    NormStep<Access> addend_norm;
    Reader<kCodes, true> addend;  ///< With codes, it also applies the addend's norm.
    Writer<kCodes, Fp8Format::E4M3, kCodes == Codes::Mixed> output;

    HT_PORTABLE Worker(const ChainForward& owner, int pack)
        : Base(owner, pack),
          addend_norm(owner.addend_norm, owner.chain.channels, steps.first),
          addend(owner.addend_coding, owner.chain.channels, steps.first),
          output(owner.output_coding, owner.chain.channels, steps.first) {
      if constexpr (kCodes != Codes::None) {
        if (owner.addend_norm == nullptr) return;
        addend_norm.apply(addend.to_value.offset);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) addend.to_value.gain[i] *= addend_norm.scale.of[i];
      }
    }
    HT_PORTABLE void finish() const { output.finish(); }
    HT_PORTABLE Raw load(int64_t row) const { return kernel.addend ? steps.load(kernel.addend, row) : Raw{}; }
    template <class Leading>
    HT_PORTABLE void use(int64_t row, const Leading& source, const Raw& loaded) {
      float values[kPack];
      steps.norm_output(source, values);
      if (kernel.addend) {
        float other[kPack];
        addend.unpack(loaded, other);
        if (kCodes == Codes::None && kernel.addend_norm != nullptr) addend_norm.apply(other);
        if (kernel.addend_relu) Activation{ActivationKind::Relu}.apply<Curves::None>(other);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) values[i] += other[i];
      }
      if (kernel.mask != nullptr) steps.store_mask(kernel.mask, row, Activation::mask_of(values));
      kernel.chain.last.template apply<Access::kCurves>(values);
      if constexpr (ChainSteps<Access>::kMayRecentre) {
        if (kernel.chain.recentre) unpack(add_packs(Access::rounded(values), steps.recentre), values);
      }
      output.store(steps, kernel.output, steps.offset(row, kernel.output.pitch), values);
    }
  };
};

/// Backward, first pass: takes the output's gradient (`leading`) back through the last activation, and sums it by
/// channel.
struct ChainGradientSums : ChainPass<ChainGradientSums, GradientSums> {
  static constexpr bool kBackToFront = true;
  static constexpr int kLoadsPerRow = 3;
  static constexpr bool kTakesCodes = true;
  Input second_grad;                   ///< Added to the first.
  const std::uint8_t* mask = nullptr;  ///< Without one, the last activation's input is recomputed.
  Output inner_grad;                   ///< The gradient in front of the last activation, if it is to be kept.
  Fp8Coding leading_coding;
  Fp8Coding second_coding;
  Fp8Coding inner_coding;

  HT_PORTABLE bool reads_source() const { return chain.norm != nullptr || (chain.last && mask == nullptr); }
  HT_PORTABLE InputRows prefetched_input(int index) const {
    return index == 0 ? InputRows{second_grad, chain.channels} : reads_source() ? chain.source : InputRows{};
  }

  template <class Access>
  struct Worker : ChainWorker<ChainGradientSums, Access> {
    using Base = ChainWorker<ChainGradientSums, Access>;
    using Base::kernel, Base::steps;
    using Raw = typename Access::Raw;
    struct Loaded {
      Raw second_grad;
      Raw source;
      unsigned mask;
    };

    PerChannel mean;
    Reader<Access::kCodes> first;
    Reader<Access::kCodes> second;
    Writer<Access::kCodes> inner;

    HT_PORTABLE Worker(const ChainGradientSums& owner, int pack)
        : Base(owner, pack),
          mean(Access{}, owner.chain.norm, kMean, owner.chain.channels, steps.first),
          first(owner.leading_coding, 0, 0),
          second(owner.second_coding, 0, 0),
          inner(owner.inner_coding, 0, 0) {}
    HT_PORTABLE void finish() {
      inner.finish();
      if constexpr (Access::kCodes != Codes::None) {
        if (!steps.takes_codes) return;
        // The weighted sums are of codes so far. What that takes is loaded only now, to spare the registers.
        const ChainView& view = kernel.chain;
        const Affine<true> to_value(view.source_coding, view.channels, steps.first);
        const PerChannel means(Access{}, view.norm, kMean, view.channels, steps.first);
        auto& [plain, weighted] = Base::sums;
        HT_UNROLL
        for (int i = 0; i < kPack; ++i)
          weighted[i] = weighted[i] * to_value.gain[i] + plain[i] * (to_value.offset[i] - means.of[i]);
      }
    }
    HT_PORTABLE static Loaded with_source(const Raw& source) { return {{}, source, 0}; }
    HT_PORTABLE Loaded load(int64_t row) const {
      Loaded loaded{};
      if (kernel.second_grad) loaded.second_grad = steps.load(kernel.second_grad, row);
      if (kernel.reads_source()) loaded.source = steps.load(kernel.chain.source, row);
      if (kernel.mask != nullptr) loaded.mask = kernel.mask[steps.pack_index(row)];
      return loaded;
    }
    template <class Leading>
    HT_PORTABLE void use(int64_t row, const Leading& grad, const Loaded& loaded) {
      const ChainView& view = kernel.chain;
      float grads[kPack];
      float values[kPack];
      if constexpr (Access::kCodes == Codes::None) {
        unpack(kernel.second_grad ? Access::sum(view.dtype, grad, loaded.second_grad) : grad, grads);
      } else {
        first.unpack(grad, grads);
        if (kernel.second_grad) {
          second.unpack(loaded.second_grad, values);
          HT_UNROLL
          for (int i = 0; i < kPack; ++i) grads[i] += values[i];
        }
      }
      steps.norm_input(loaded.source, values);
      float deviations[kPack];
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) deviations[i] = steps.takes_codes ? values[i] : values[i] - mean.of[i];
      if (kernel.mask != nullptr) {
        view.last.backward(loaded.mask, grads);
      } else if (view.last) {
        if (view.norm != nullptr) steps.norm.apply(values);
        view.last.backward<Access::kCurves>(values, grads);
      }
      if (kernel.inner_grad) inner.store(steps, kernel.inner_grad, steps.offset(row), grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) Base::add_to_sums(i, grads[i], deviations[i]);
    }
  };
};

/// The rows of the FP32 table [kCorrectionRows, channels] that accounts for batch statistics depending on the input:
/// the norm input's gradient is grad * scale + (x - centre) * slope + offset.
enum CorrectionRow : std::uint8_t { kSlope, kOffset, kCorrectionRows };

template <class Kernel, class Access>
struct SourceGradientWorker : ChainWorker<Kernel, Access> {
  using Base = ChainWorker<Kernel, Access>;
  using Base::kernel, Base::steps;
  using Raw = typename Access::Raw;

  PerChannel slope;
  PerChannel offset;
  PerChannel scale = steps.norm.scale;

  HT_PORTABLE SourceGradientWorker(const Kernel& owner, int pack)
      : Base(owner, pack),
        slope(Access{}, owner.correction, kSlope, owner.chain.channels, steps.first),
        offset(Access{}, owner.correction, kOffset, owner.chain.channels, steps.first) {
    if constexpr (Access::kCodes != Codes::None) {
      scale = PerChannel(Access{}, owner.chain.norm, kScale, owner.chain.channels, steps.first);
      if (steps.takes_codes) steps.source_reader.to_value.fold_into(slope.of, offset.of);
    }
  }

  HT_PORTABLE Raw load_source(int64_t row) const {
    return kernel.chain.source ? steps.load(kernel.chain.source, row) : Raw{};
  }
  HT_PORTABLE void go_back(const Raw& grad, const Raw& source, float (&grads)[kPack]) const {
    unpack(grad, grads);
    go_back(source, grads);
  }
  HT_PORTABLE void go_back(const Raw& source, float (&grads)[kPack]) const {
    const ChainView& view = kernel.chain;
    float values[kPack];
    if (view.last) {
      steps.norm_output(source, values);
      view.last.backward<Access::kCurves>(values, grads);
    }
    if (view.norm != nullptr) {
      steps.norm_input(source, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        grads[i] = fmaf(grads[i], scale.of[i], fmaf(steps.norm.centred(i, values[i]), slope.of[i], offset.of[i]));
      }
    }
    if (view.before_norm) {
      steps.biased(source, values);
      view.before_norm.backward<Access::kCurves>(values, grads);
    }
  }
};

/// Backward, second pass: takes the gradient (`leading`) back to the source, and sums it for the bias. `chain.last` is
/// empty if the first pass has applied it already.
struct ChainSourceGradient : ChainPass<ChainSourceGradient, GradientSums> {
  static constexpr bool kBackToFront = false;
  static constexpr int kLoadsPerRow = 2;
  static constexpr bool kTakesCodes = true;

  const float* correction = nullptr;
  Output source_grad;
  Fp8Coding leading_coding;
  Fp8Coding result_coding;

  template <class Access>
  struct Worker : SourceGradientWorker<ChainSourceGradient, Access> {
    using Base = SourceGradientWorker<ChainSourceGradient, Access>;
    using Base::kernel, Base::steps, Base::sums;
    using Raw = typename Access::Raw;
    using Loaded = Raw;

    Reader<Access::kCodes> leading;
    Writer<Access::kCodes, Fp8Format::E5M2> result;

    HT_PORTABLE Worker(const ChainSourceGradient& owner, int pack)
        : Base(owner, pack), leading(owner.leading_coding, 0, 0), result(owner.result_coding, 0, 0) {}
    HT_PORTABLE void finish() const { result.finish(); }
    HT_PORTABLE static Raw with_source(const Raw& source) { return source; }
    HT_PORTABLE Raw load(int64_t row) const { return Base::load_source(row); }
    HT_PORTABLE void use(int64_t row, const Raw& grad, const Raw& source) {
      float grads[kPack];
      leading.unpack(grad, grads);
      Base::go_back(source, grads);
      result.store(steps, kernel.source_grad, steps.offset(row), grads);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[0][i] += grads[i];
    }
  };
};

}  // namespace halftone::detail
