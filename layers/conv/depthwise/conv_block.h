// One thread block of a depthwise forward pass or data gradient. For each tile it
//
//   1. waits for the source pixels, and applies the prologue to them in shared memory;
//   2. convolves them into a second tile (products.h);
//   3. starts to load the next source, and meanwhile runs the epilogue on the results, in place;
//   4. stores the tile of results, which it can start before step 3 if the epilogue only reads them.
//
// Several blocks share a multiprocessor, so that one computes while another waits.
#pragma once

#include "layers/conv/depthwise/products.h"

namespace halftone::detail {

/// The tensors that a pass reads besides its leading input. They are copied to shared memory ahead of the epilogue.
struct SideInputs {
  InputRows of[2];
};

HT_PORTABLE SideInputs side_inputs_of(const ChainStatistics& /*pass*/) { return {}; }
template <class Pass>
HT_PORTABLE SideInputs side_inputs_of(const Pass& pass) {
  return {{pass.prefetched_input(0), pass.prefetched_input(1)}};
}

/// The tensor that a pass writes in place of its leading input, if any.
HT_PORTABLE OutputRows output_of(const ChainStatistics& /*pass*/) { return {}; }
HT_PORTABLE OutputRows output_of(const ChainForward& pass) { return pass.output; }
HT_PORTABLE OutputRows output_of(const ChainGradientSums& pass) { return {pass.inner_grad, pass.chain.channels}; }

/// The tensor that the tile of results is stored to.
template <class Pass>
HT_PORTABLE OutputRows stored_tensor(const DepthwiseConv<Pass>& kernel) {
  const OutputRows output = output_of(kernel.epilogue);
  return output ? output : OutputRows{kernel.result, kernel.tiling.channels};
}

/// For a worker whose output is pointed at its pack in shared memory before each use.
template <class T>
struct InPlaceAccess : GatedAccess<T> {
  HT_PORTABLE static void store(const Output& output, int64_t /*index*/, int /*width*/, const float (&values)[kPack]) {
    store_pack(output.as<T>(), values);
  }
};

template <class Machine, class T, class Pass, int kRows>
class DepthwiseConvBlock {
 public:
  HT_PORTABLE DepthwiseConvBlock(const DepthwiseConv<Pass>& kernel, const typename Machine::Map* maps)
      : kernel_(kernel), tiling_(kernel.tiling), block_{kernel.tiling, maps} {}

  HT_PORTABLE void run() {
    block_.start();
    if (block_.uses_tma()) load_first();
    keep_parameters();
    Machine::sync_block();
    if (!block_.uses_tma()) load_first();
    const OutputRows stored = stored_tensor(kernel_);
    const bool overwrites = has_output(kernel_.epilogue);
    for (int turn = 0; turn < block_.turns; ++turn) {
      // The loads of the source and of the side inputs alternate.
      block_.template await_stage<1>(turn);
      block_.apply_prologue(turn, prologue());
      block_.await_store();
      Machine::sync_block();
      block_.look_ahead(turn);
      if (tiling_.stages > 1) load_source(turn + 1);
      convolve(turn);
      if (!overwrites) Machine::fence_proxy_async();
      Machine::sync_block();
      if (tiling_.stages == 1) load_source(turn + 1);
      const TileRegion& region = block_.place(turn).result;
      if (!overwrites && stored) block_.store(region, stored);
      if (side_bytes() > 0) block_.template await_group<1>(kSideBarrier, turn);
      if (kernel_.runs_epilogue) run_epilogue(region);
      if (overwrites) Machine::fence_proxy_async();
      if (overwrites || side_bytes() > 0) Machine::sync_block();
      if (overwrites) block_.store(region, stored);
      load_side_inputs(turn + 1);
    }
    block_.await_store();
    if (kSums && kernel_.runs_epilogue && kernel_.epilogue.partials != nullptr) write_partials();
  }

 private:
  static constexpr bool kTakesStatistics = std::is_same_v<Pass, ChainStatistics>;
  using Worker = typename Pass::template Worker<std::conditional_t<kTakesStatistics, GatedAccess<T>, InPlaceAccess<T>>>;
  static constexpr bool kSums = !std::is_same_v<Pass, ChainForward>;
  static constexpr int kFilterColumnBytes = kPack * kPackBytes;

  HT_PORTABLE static bool has_output(const Pass& pass) { return std::is_same_v<Pass, ChainForward> || output_of(pass); }
  HT_PORTABLE ChainView prologue() const {
    return std::is_same_v<Pass, ChainGradientSums> ? ChainView{} : kernel_.activations;
  }
  HT_PORTABLE char* results() const { return block_.shared + tiling_.shared.results; }

  /// The weights are [y phases, bands, packs, filter columns, channels, 8]: the last are a band's rows, in the order in
  /// which they meet the source's.
  HT_PORTABLE char* weights(int taps_y, int band, int pack) const {
    const int set = taps_y * tiling_.bands() + band;
    return block_.shared + tiling_.shared.weights +
           (set * tiling_.packs + pack) * tiling_.x.kernel * kFilterColumnBytes;
  }

  HT_PORTABLE void keep_parameters() const {
    block_.keep_coefficients(0, prologue().norm, prologue().bias);
    block_.keep_coefficients(1, kernel_.epilogue.chain.norm, kernel_.epilogue.chain.bias);
    if constexpr (std::is_same_v<Pass, ChainForward>) block_.keep_coefficients(2, kernel_.epilogue.addend_norm, {});

    const DepthwiseAxis& y = tiling_.y;
    const int width = tiling_.x.kernel;
    const int channels = block_.real_packs * kPack;
    const int sets = (y.is_transposed ? 2 : 1) * tiling_.bands();
    for (int index = block_.thread; index < sets * channels * width; index += tiling_.threads) {
      const int column = index % width;
      const int channel = index / width % channels;
      const int taps_y = index / width / channels / tiling_.bands();
      const int band = index / width / channels % tiling_.bands();
      const T* filter = kernel_.weight.template as<T>() + int64_t{block_.first_channel + channel} * y.kernel * width;
      T taps[kPack] = {};
      HT_UNROLL
      for (int i = 0; i < kBandTaps; ++i) {
        const int tap = band * kBandTaps + i;
        if (tap < y.taps[taps_y].count) taps[i] = filter[(y.taps[taps_y].first + tap * y.tap_step) * width + column];
      }
      Machine::store(
          weights(taps_y, band, channel / kPack) + column * kFilterColumnBytes + channel % kPack * kPackBytes,
          same_bits<Pack<T>>(taps));
    }
  }

  HT_PORTABLE void load_first() const {
    load_source(0);
    load_side_inputs(0);
  }

  HT_PORTABLE void load_source(int turn) const {
    if (turn < block_.turns) {
      const int group = block_.stage_index(turn);
      block_.begin_group(group, tiling_.source.bytes);
      block_.load(group, block_.stage(turn), block_.place(turn).source, tiling_.source, kSourceMap,
                  kernel_.activations.source);
    }
    block_.end_group();
  }

  HT_PORTABLE int side_bytes() const {
    const SideInputs inputs = side_inputs_of(kernel_.epilogue);
    return (inputs.of[0] ? tiling_.result.bytes : 0) + (inputs.of[1] ? tiling_.result.bytes : 0);
  }
  HT_PORTABLE int side_buffer(int input) const {
    const bool is_second = input == 1 && side_inputs_of(kernel_.epilogue).of[0];
    return is_second ? tiling_.shared.side_inputs[1] : tiling_.shared.side_inputs[0];
  }

  HT_PORTABLE void load_side_inputs(int turn) const {
    if (turn < block_.turns && side_bytes() > 0) {
      const SideInputs inputs = side_inputs_of(kernel_.epilogue);
      block_.begin_group(kSideBarrier, side_bytes());
      HT_UNROLL
      for (int input = 0; input < 2; ++input) {
        if (!inputs.of[input]) continue;
        block_.load(kSideBarrier, side_buffer(input), block_.place(turn).result, tiling_.result, kFirstSideMap + input,
                    inputs.of[input]);
      }
    }
    block_.end_group();
  }

  HT_PORTABLE void convolve(int turn) const {
    const int lane = block_.lane();
    const int taps_y = block_.place(turn).taps_y;
    const int height = tiling_.y.taps[taps_y].count;
    const DepthwiseAxis::Taps across = tiling_.x.taps[block_.place(turn).taps_x];
    const int weight_step = tiling_.x.tap_step * kFilterColumnBytes;
    const TileLayout& layout = tiling_.source;
    // Lanes 0 to 15 give ldmatrix the two strips' addresses at one tap, and the others those at a second.
    const int second_tap = lane / 16;
    for (int job = Machine::warp(); job < tiling_.strips() / 2 * tiling_.packs; job += block_.warps()) {
      const int pack = job & (tiling_.packs - 1);
      const int first_strip = 2 * (job >> tiling_.pack_bits);
      if (pack >= block_.real_packs) continue;
      const Strip strip = block_.strip(first_strip + lane / kStripColumns % 2);
      const int first = block_.stage(turn) + tiling_.source_byte(strip, lane % kStripColumns) + pack * kPackBytes;
      float accum[kRows][4] = {};
      HT_ROLLED
      for (int band = 0; band * kBandTaps < height; ++band) {
        const int top = first + band * kBandTaps * layout.row_bytes;
        const char* filter = weights(taps_y, band, pack) + across.first * kFilterColumnBytes + lane / 4 * kPackBytes;
        visit_band<kRows>(lesser(height - band * kBandTaps, kBandTaps), tiling_.y.stride, [&](auto shape) {
          using Band = decltype(shape);
          int tap = 0;
          HT_ROLLED
          for (; tap + 1 < across.count; tap += 2) {
            add_two_filter_columns<Machine, T, Band>(
                accum, {block_.shared, top + (tap + second_tap) * layout.pixel_bytes, layout},
                {filter + tap * weight_step, lane}, {filter + (tap + 1) * weight_step, lane});
          }
          if (tap < across.count) {
            const int down = Band::kTaps > 1 ? second_tap * layout.row_bytes : 0;
            add_last_filter_column<Machine, T, Band>(accum,
                                                     {block_.shared, top + tap * layout.pixel_bytes + down, layout},
                                                     {filter + tap * weight_step, lane});
          }
        });
      }

      float check = 0;
      HT_UNROLL
      for (int half = 0; half < 2; ++half) {
        char* target = result_pair(block_.strip(first_strip + half), pack, lane);
        HT_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const float* pair = &accum[row][2 * half];
          Machine::store(target + row * tiling_.result.row_bytes, Machine::template pair_of<T>(pair[0], pair[1]));
          check += pair[0];
        }
      }
      if (!is_finite(check)) convolve_by_channel(turn, first_strip, pack, lane);
    }
  }

  /// Where this lane's two channels of a strip's first row go. Results' rows all have the same permutation.
  HT_PORTABLE char* result_pair(const Strip& strip, int pack, int lane) const {
    const int in_strip = lane / 4 * tiling_.result.pixel_bytes + pack * kPackBytes + lane % 4 * 4;
    return results() + strip.result_byte + tiling_.result.swizzled(in_strip);
  }

  /// An infinity or a NaN times a diagonal matrix's zeros spoils the whole pack. A lane that finds a result that is not
  /// finite therefore computes its results again, without tensor cores.
  HT_PORTABLE void convolve_by_channel(int turn, int first_strip, int pack, int lane) const {
    const int taps_y = block_.place(turn).taps_y;
    const DepthwiseAxis::Taps across = tiling_.x.taps[block_.place(turn).taps_x];
    const TileLayout& layout = tiling_.source;
    HT_ROLLED
    for (int index = 0; index < 4 * kRows; ++index) {
      const int channel = lane % 4 * 2 + index % 2;
      const Strip strip = block_.strip(first_strip + index / 2 % 2);
      const int row = index / 4;
      float sum = 0;
      HT_ROLLED
      for (int i = 0; i < tiling_.y.taps[taps_y].count; ++i) {
        const int first = block_.stage(turn) + tiling_.source_byte(strip, lane / 4) +
                          (row * tiling_.y.stride + i) * layout.row_bytes + pack * kPackBytes;
        const char* filter = weights(taps_y, i / kBandTaps, pack) + channel * kPackBytes + i % kBandTaps * sizeof(T);
        HT_ROLLED
        for (int j = 0; j < across.count; ++j) {
          const char* pixel = block_.shared + layout.swizzled(first + j * layout.pixel_bytes) + channel * sizeof(T);
          const char* weight = filter + (across.first + j * tiling_.x.tap_step) * kFilterColumnBytes;
          sum += to_float(Machine::template load<T>(pixel)) * to_float(Machine::template load<T>(weight));
        }
      }
      Machine::store(result_pair(strip, pack, lane) + row * tiling_.result.row_bytes + index % 2 * sizeof(T),
                     from_float<T>(sum));
    }
  }

  HT_PORTABLE typename Worker::Loaded loaded(const Worker& worker, TileRegion::Place at) const {
    const SideInputs inputs = side_inputs_of(worker.kernel);
    const auto side = [&](int input) {
      return inputs.of[input] ? Machine::template load<Pack<T>>(block_.shared + side_buffer(input) + at.byte)
                              : Pack<T>{};
    };
    if constexpr (std::is_same_v<Pass, ChainGradientSums>) {
      const std::uint8_t* mask = worker.kernel.mask;
      return {side(0), side(1), mask != nullptr ? mask[worker.steps.pack_index(at.pixel)] : 0U};
    } else if constexpr (std::is_same_v<Pass, ChainForward>) {
      return side(0);
    } else {
      return {};
    }
  }

  /// Whether the pass has none of the tensors that are seldom there, which run_epilogue() then leaves out.
  HT_PORTABLE static bool is_plain(const Pass& pass) {
    if constexpr (std::is_same_v<Pass, ChainGradientSums>) {
      return pass.mask == nullptr && (!pass.chain.last || !pass.second_grad);
    } else if constexpr (std::is_same_v<Pass, ChainForward>) {
      return pass.mask == nullptr && !pass.addend;
    } else {
      return !pass.copy;
    }
  }

  HT_PORTABLE void run_epilogue(const TileRegion& region) {
    const Pass& given = kernel_.epilogue;
    const auto run_plain = [&](const ChainView& known) {
      Pass pass = given;
      pass.chain = known;
      if constexpr (std::is_same_v<Pass, ChainGradientSums>) {
        pass.mask = nullptr;
        if (known.last) pass.second_grad = {};
      } else if constexpr (std::is_same_v<Pass, ChainForward>) {
        pass.mask = nullptr;
        pass.addend = {};
        pass.addend_norm = nullptr;
      } else {
        pass.copy = {};
      }
      run_epilogue(region, pass);
    };
    if (!is_plain(given) || !visit_if_known<!kTakesStatistics>(given.chain, run_plain)) run_epilogue(region, given);
    rows_ += region.count;
  }

  HT_PORTABLE void run_epilogue(const TileRegion& region, Pass pass) {
    // The worker takes its coefficients from shared memory, and then works on the whole tensors.
    pass.chain = block_.with_kept_coefficients(1, pass.chain);
    if constexpr (std::is_same_v<Pass, ChainForward>) {
      if (pass.addend_norm != nullptr) pass.addend_norm = block_.coefficients(2);
    }
    Worker worker(pass, block_.pack);
    pass.chain.channels = tiling_.channels;
    worker.steps.first += block_.first_channel;

    if constexpr (kSums) exchange_state(worker);
    if constexpr (kTakesStatistics) {
      // All threads of a pack take one pivot, so that their sums can be added.
      if (rows_ == 0) worker.start(Machine::template load<Pack<T>>(results() + block_.pack * kPackBytes));
    }
    const bool overwrites = has_output(pass);
    T* kept = kernel_.result ? block_.own_pack(kernel_.result.template as<T>()) : nullptr;
    block_.for_each_pixel(region, tiling_.result, [&](TileRegion::Place at) {
      char* own = results() + at.byte;
      const auto result = Machine::template load<Pack<T>>(own);
      if (overwrites && kernel_.result) store_pack(at_pixel(kept, at.pixel, tiling_.channels), result);
      if constexpr (std::is_same_v<Pass, ChainForward>) pass.output.data = own;
      if constexpr (std::is_same_v<Pass, ChainGradientSums>) pass.inner_grad.data = overwrites ? own : nullptr;
      worker.use(at.pixel, result, loaded(worker, at));
    });
    if constexpr (kSums) exchange_state(worker);
  }

  /// A worker lives for one tile, so that its coefficients take no registers from the products. This lasts longer.
  HT_PORTABLE void exchange_state(Worker& worker) {
    const auto exchange = [](float& a, float& b) {
      const float first = a;
      a = b;
      b = first;
    };
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      exchange(sums_[0][i], worker.sums[0][i]);
      exchange(sums_[1][i], worker.sums[1][i]);
      if constexpr (kTakesStatistics) exchange(pivot_[i], worker.pivot[i]);
    }
  }

  /// Adds up the sums of each pack's threads, in a table [2 * kPack, threads] where the tiles were.
  HT_PORTABLE void write_partials() {
    const auto entry = [this](int value, int thread) {
      return reinterpret_cast<float*>(block_.shared) + value * (tiling_.threads + tiling_.packs) + thread;
    };
    Machine::sync_block();
    HT_UNROLL
    for (int value = 0; value < 2 * kPack; ++value) *entry(value, block_.thread) = sums_[value / kPack][value % kPack];
    Machine::sync_block();
    for (int value = block_.thread >> tiling_.pack_bits; value < 2 * kPack;
         value += tiling_.threads >> tiling_.pack_bits) {
      float total = 0;
      for (int thread = block_.pack; thread < tiling_.threads; thread += tiling_.packs) total += *entry(value, thread);
      *entry(value, block_.pack) = total;
    }
    Machine::sync_block();
    if (block_.thread >= block_.real_packs) return;
    HT_UNROLL
    for (int value = 0; value < 2 * kPack; ++value) sums_[value / kPack][value % kPack] = *entry(value, block_.thread);
    Worker worker(kernel_.epilogue, block_.first_channel / kPack + block_.pack);
    exchange_state(worker);
    emit_partials(worker, block_.part, static_cast<float>(rows_));
  }

  const DepthwiseConv<Pass>& kernel_;
  const DepthwiseTiling& tiling_;
  TileBlock<Machine, T> block_;
  float sums_[2][kPack] = {};
  float pivot_[kPack] = {};
  int rows_ = 0;
};

}  // namespace halftone::detail
