// The forward pass and the data gradient on Hopper, as a persistent, warp-specialised kernel with four warpgroups:
//
//   0, 1   consumers: wgmma of weights (M: 64 result channels) by pixels (N: kWidth positions). Each rounds its
//          accumulators into a slab, its own staging buffer in shared memory
//   2      runs the epilogue on the slabs, while the next tile is multiplied
//   3      producers: one warp loads weights by TMA, one loads pixels, and two apply the prologue to loaded pixels.
//          With a halo, pixels are loaded so seldom that the first warp does that too, and three apply the prologue
//
// Shared memory is [mbarriers, two slabs, weight stages, pixel stages]. Weights and pixels have separate pipelines,
// because with a halo one stage of pixels serves all taps, and because a short K lets the weights stay for good.
//
// An epilogue whose tensors are FP8 has half the time for more work, so with the narrowest tile it gets two warpgroups.
//
// With kFp8, two codes count as one channel of K, so that the tiling, the loads and the layouts are those of a half
// type.
#pragma once

#include "core/kernels/start.cuh"
#include "layers/conv/own/hopper/products.cuh"

namespace halftone::detail {

constexpr int epilogue_warpgroups(Codes codes, int width) { return codes == Codes::All && width == 128 ? 2 : 1; }
constexpr int hopper_conv_threads(Codes codes = Codes::None, int width = 0) {
  return (3 + epilogue_warpgroups(codes, width)) * 128;
}

#ifdef HT_HOPPER_KERNELS
template <class Pass, class Access, int kWidth, bool kJoined = false, bool kFp8 = false>
class HopperConv {
 public:
  __device__ __forceinline__ explicit HopperConv(const FusedConv<Pass>& kernel)
      : kernel_(kernel),
        tiling_(kernel.tiling),
        gather_(kernel.tiling.gather),
        first_channel_(blockIdx.x * tiling_.out_blocks * kBlock),
        part_(blockIdx.y),
        items_(tiling_.item_count(part_)),
        weights_{slab(2), tiling_.out_blocks * kBlockBytes, tiling_.weight_stages, shared_memory()},
        pixels_{weights_.end(), tiling_.boxes.bytes(), tiling_.pixel_stages, shared_memory() + Ring::kBytesOfBarriers} {
  }

  /// `gradient_map` is used only for JoinedOperands.
  __device__ __forceinline__ void run(const CUtensorMap& weight_map, const CUtensorMap& pixel_map,
                                      const CUtensorMap& gradient_map) {
    const int thread = threadIdx.x;
    if (thread < kMostStages) {
      weights_.init(thread, 1, 2 * kWarpgroupWarps);
      pixels_.init(thread, prologue_warps() * kWarp, 2 * kWarpgroupWarps);
      if (thread < 2) {
        slab_full(thread).init(kWarpgroupThreads);
        slab_empty(thread).init(kWarpsPerSlab * kWarp);
        prefetch_tensor_map(thread == 0 ? weight_map : pixel_map);
      }
      fence_proxy_async();
    }
    __syncthreads();
    await_earlier_kernels();

    const int warp = warp_index();
    if (warp < 2 * kWarpgroupWarps) {
      set_warpgroup_registers<kMultiplyRegisters, kFirstRegisters>();
      if (kFp8 && kIsBackward && kernel_.activations.source_coding.format == Fp8Format::E5M2) {
        multiply_rows<Fp8Format::E5M2>(warp);
      } else {
        multiply_rows<Fp8Format::E4M3>(warp);
      }
    } else if (warp < (2 + kEpilogues) * kWarpgroupWarps) {
      set_warpgroup_registers<kEpilogueRegisters, kFirstRegisters>();
      visit_form_for<Access>(kernel_.epilogue, kernel_.runs_epilogue, [&](const Pass& pass, auto... formless) {
        finish_tiles<kHasRoomAhead && sizeof...(formless) == 0>(pass, warp - 2 * kWarpgroupWarps);
      });
    } else {
      set_warpgroup_registers<kLoadRegisters, kFirstRegisters>();
      const int role = warp % kWarpgroupWarps;
      if (role == 0) {
        if (elect_one()) has_one_loader() ? load_both(weight_map, pixel_map) : load_weights(weight_map, [] {});
      } else if (role == 1 && !has_one_loader()) {
        if (elect_one()) load_pixels(pixel_map, gradient_map);
      } else if constexpr (!kFp8) {
        if (!has_prologue()) return;
        visit_form_for<Access>(kernel_.activations,
                               [&](const ChainView& chain) { transform_pixels(chain, kWarpgroupWarps - 1 - role); });
      }
    }
  }

 private:
  using T = typename Access::Element;
  static constexpr bool kSmooth = Access::kCurves != Curves::None;
  /// Joined operands are multiplied as in a forward pass, whatever the epilogue.
  static constexpr bool kIsBackward = std::is_same_v<Pass, ChainGradientSums> && !kJoined;
  static constexpr int kEpilogues = epilogue_warpgroups(Access::kCodes, kWidth);
  static constexpr int kWarpsPerSlab = kEpilogues * kWarpgroupWarps / 2;
  static constexpr int kMultiplyRegisters = kWidth / 2 + 32;
  static constexpr bool kHasRoomAhead =
      !std::is_same_v<Pass, ChainStatistics> && !kSmooth && kWidth < 256 && kEpilogues == 1;
  static constexpr int kLoadRegisters = kIsBackward || kFp8 ? 32 : kJoined ? 96 : kWidth == 256 ? 88 : 104;
  static constexpr int kFirstRegisters = kEpilogues == 1 ? kEqualRegisters : 96;
  static constexpr int kEpilogueRegisters =
      lesser(((3 + kEpilogues) * kFirstRegisters - 2 * kMultiplyRegisters - kLoadRegisters) / kEpilogues, 224);

  __device__ __forceinline__ bool has_prologue() const { return !kIsBackward && !kFp8 && kernel_.has_prologue(); }
  __device__ __forceinline__ bool has_one_loader() const { return !kJoined && has_prologue() && gather_.halo; }
  __device__ __forceinline__ int prologue_warps() const { return has_one_loader() ? 3 : 2; }
  __device__ __forceinline__ int seam() const {
    return !kJoined ? 0 : kFp8 ? kernel_.joined.fp8_seam() / 2 : kernel_.joined.seam();
  }
  __device__ __forceinline__ static unsigned slab(int group) {
    return shared_memory() + kBarrierBytes + group * kWidth * kRowBytes;
  }
  __device__ __forceinline__ static Barrier slab_full(int group) {
    return {shared_memory() + 2 * Ring::kBytesOfBarriers + 16 * group};
  }
  __device__ __forceinline__ static Barrier slab_empty(int group) { return {slab_full(group).address + 8}; }
  __device__ __forceinline__ int block_of(int group) const { return tiling_.out_blocks == 2 ? group : 0; }
  __device__ __forceinline__ int first_row_of(int group) const { return tiling_.out_blocks == 2 ? 0 : group * kWidth; }

  /// The loop over K: calls visit(first of 64 channels, tap, is their first tap).
  template <class Visit>
  __device__ __forceinline__ void for_each_step(const ConvTiling::Item& item, const Visit& visit) const {
    const Gather::Phase phase = item.phase;
    const ConvTiling::FilterRows rows = tiling_.filter_rows(item);
    const int across = gather_.x.taps[phase.x].count;
    const Gather::ChannelRange k_channels = gather_.k_channels(first_channel_, 1);
#pragma unroll 1
    for (int k_channel = k_channels.first; k_channel < k_channels.end; k_channel += kBlock) {
#pragma unroll 1
      for (int i = rows.first; i < rows.end; ++i) {
#pragma unroll 1
        for (int j = 0; j < across; ++j) {
          visit(k_channel, gather_.tap(phase, i, j), i == rows.first && j == 0);
        }
      }
    }
  }

  /// Calls visit(first position, first channel, tap) for each stage of pixels, and moves on to the next.
  template <class Visit>
  __device__ __forceinline__ void for_each_pixel_stage(const Visit& visit) {
    for (int index = items_ - 1; index >= 0; --index) {
      const ConvTiling::Item item = tiling_.item(part_, index);
      for_each_step(item, [&](int k_channel, Gather::Tap tap, bool is_first) {
        if (gather_.halo && !is_first) return;
        visit(item.first_position, k_channel, gather_.halo ? Gather::Tap{} : tap);
        pixels_.advance();
      });
    }
  }

  template <class Then>
  __device__ __forceinline__ void load_weights(const CUtensorMap& map, const Then& after_each_step) {
    for (int index = tiling_.keeps_weights ? 0 : items_ - 1; index >= 0; --index) {
      for_each_step(tiling_.item(part_, index), [&](int k_channel, Gather::Tap tap, bool /*is_first*/) {
        weights_.start_loading(weights_.stage_bytes);
#pragma unroll 1
        for (int block = 0; block < tiling_.out_blocks; ++block) {
          tma_load_weights(weights_.stage() + block * kBlockBytes, map,
                           tiling_.weight_box < kIsBackward && !kFp8 > (first_channel_ + block * kBlock, k_channel),
                           tap.index, weights_.full());
        }
        weights_.advance();
        after_each_step();
      });
    }
  }

  __device__ __forceinline__ void load_stage(const CUtensorMap& map, int position, int k_channel, Gather::Tap tap) {
    const Boxes& boxes = tiling_.boxes;
    pixels_.start_loading(pixels_.stage_bytes);
#pragma unroll 1
    for (int row = 0; row < boxes.rows * boxes.count; row += boxes.rows) {
      tma_load_pixels(pixels_.stage() + row * boxes.row_bytes, map, gather_, position + row, tap, k_channel,
                      pixels_.full());
    }
  }

  __device__ __forceinline__ void load_pixels(const CUtensorMap& pixel_map, const CUtensorMap& gradient_map) {
    for_each_pixel_stage([&](int position, int k_channel, Gather::Tap tap) {
      const bool is_gradient = kJoined && k_channel < seam();
      load_stage(is_gradient ? gradient_map : pixel_map, position, is_gradient ? k_channel : k_channel - seam(), tap);
    });
  }

  /// For a forward pass with a halo. The consumers free a stage of pixels together with the weights of its last tap, so
  /// it is loaded again right after those, and neither kind of load holds up the other.
  __device__ __forceinline__ void load_both(const CUtensorMap& weight_map, const CUtensorMap& pixel_map) {
    const Gather::ChannelRange k_channels = gather_.k_channels(first_channel_, 1);
    int index = items_ - 1;
    int k_channel = k_channels.first;
    const auto load_next_pixels = [&] {
      if (index < 0) return;
      load_stage(pixel_map, tiling_.item(part_, index).first_position, k_channel, {});
      pixels_.advance();
      k_channel += kBlock;
      if (k_channel < k_channels.end) return;
      k_channel = k_channels.first;
      --index;
    };
#pragma unroll 1
    for (int stage = 0; stage < pixels_.stages; ++stage) load_next_pixels();
    int steps_left = weights_.stages + gather_.taps();
    load_weights(weight_map, [&] {
      if (--steps_left > 0) return;
      steps_left = gather_.taps();
      load_next_pixels();
    });
    while (index >= 0) load_next_pixels();
  }

  __device__ __forceinline__ void transform_pixels(const ChainView& chain, int warp) {
    const bool is_narrow = !kJoined && gather_.is_narrow();
    RunsInTurn runs(tiling_.boxes, warp, prologue_warps());
    for_each_pixel_stage([&](int position, int k_channel, Gather::Tap tap) {
      if (kJoined && k_channel < seam()) {
        pixels_.full().wait(pixels_.parity);
        return pixels_.ready().arrive();
      }
      const int pack = (k_channel - seam()) / kPack + pack_in_row(is_narrow);
      const bool has_channels = pack * kPack < chain.channels;
      const ChainSteps<Access> steps(chain, has_channels ? pack : 0);
      pixels_.full().wait(pixels_.parity);
      runs.for_each([&](int line, int lines) {
        transform_lines(steps, gather_, pixels_.stage() + line * kRowBytes, lines, position + (line << int{is_narrow}),
                        tap, has_channels, is_narrow);
      });
      fence_proxy_async();
      pixels_.ready().arrive();
    });
  }

  /// kFormat is that of the pixels, if they are codes.
  template <Fp8Format kFormat>
  __device__ __forceinline__ void multiply_rows(int warp) {
    gather_.is_narrow() ? multiply<kRowBytes / 2, kFormat>(warp) : multiply<kRowBytes, kFormat>(warp);
  }

  template <int kPixelBytes, Fp8Format kFormat>
  __device__ __forceinline__ void multiply(int warp) {
    const int group = warp / kWarpgroupWarps;
    const RowAffine affine(*this,
                           first_channel_ + block_of(group) * kBlock + warp % kWarpgroupWarps * 16 + lane_index() / 4);
    using Tile = WgmmaAccumulators<T, kWidth>;
    const auto issue = [](Tile& tile, std::uint64_t a, std::uint64_t b) {
      if constexpr (kFp8) {
        tile.template fp8_mma_async<kPixelBytes / 32, kFormat, kPixelBytes>(a, b);
      } else {
        tile.template mma_async<kPixelBytes / 32, kIsBackward, false, kPixelBytes>(a, b);
      }
    };
    ConvProducts<kPixelBytes, decltype(issue)> products(
        tiling_, gather_.blocks(1),
        {weights_, matrix_descriptor(weights_.stage() + block_of(group) * kBlockBytes), false},
        {pixels_, matrix_descriptor<kPixelBytes>(pixels_.stage() + first_row_of(group) * kPixelBytes), has_prologue()},
        issue);
    for (int index = items_ - 1; index >= 0; --index) {
      Tile tile;
      products.add(tile, tiling_.item(part_, index));
      if constexpr (kJoined || kFp8) affine.apply(tile.accum);
      slab_empty(group).wait((items_ - index) & 1);
      tile.leave_in_slab(slab(group), warp % kWarpgroupWarps);
      slab_full(group).arrive();
    }
  }

  /// Turns the accumulators of a thread's two rows into results: see JoinedOperands::affine, or else the FP8 scales.
  struct RowAffine {
    float scale[2] = {};
    float offset[2] = {};

    /// `upper` is the channel of the upper row.
    __device__ __forceinline__ RowAffine(const HopperConv& conv, int upper) {
      const FusedConv<Pass>& kernel = conv.kernel_;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const int channel = lesser(upper + 8 * row, kernel.tiling.out_channels - 1);
        if constexpr (kJoined) {
          scale[row] = kernel.joined.affine[channel];
          offset[row] = kernel.joined.affine[kernel.tiling.out_channels + channel];
        } else if constexpr (kFp8) {
          scale[row] = kernel.weight_scales[channel] * kernel.activations.source_coding.scale->scale;
        }
      }
    }
    __device__ __forceinline__ void apply(float (&accum)[kWidth / 2]) const {
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) accum[i] = fmaf(accum[i], scale[i / 2 % 2], offset[i / 2 % 2]);
    }
  };

  /// The epilogue's warpgroup. A warp takes two bands at a time. Their global loads are prefetched into L2 one tile
  /// ahead, and issued one band ahead. Even L2's latency is more than a band takes, so if the registers allow
  /// kFarAhead, they are issued two bands ahead.
  template <bool kFarAhead>
  __device__ __forceinline__ void finish_tiles(const Pass& pass, int warp) const {
    constexpr int kStride = kWarpsPerSlab * kWarp;
    const int group = warp / kWarpsPerSlab;
    const int first_row = warp % kWarpsPerSlab * kWarp;
    const bool joins_bands = !kFarAhead && tiling_.out_channels <= kBlock / 2;
    Epilogue<Pass, Access> epilogue(kernel_, pass, first_channel_ + block_of(group) * kBlock, joins_bands);
    const auto item_at = [&](int index) { return tiling_.item(part_, greater(index, 0)); };
    const auto pixels_at = [&](const ConvTiling::Item& item, int row) {
      return epilogue.find_pixels(item.first_position + first_row_of(group) + row, item.phase);
    };
    const auto prefetch = [&](const ConvTiling::Item& item, int row) {
      if constexpr (!std::is_same_v<Pass, ChainStatistics>) epilogue.prefetch(pixels_at(item, row));
    };
    ConvTiling::Item item = item_at(items_ - 1);
#pragma unroll 1
    for (int row = first_row; row < kWidth; row += kStride) prefetch(item, row);
    int pixels = pixels_at(item, first_row);
    auto first_band = epilogue.fetch(pixels, 0);
    auto second_band = first_band;
    if constexpr (kFarAhead) {
      second_band = epilogue.fetch(pixels, 1);
      epilogue.await(first_band);
      epilogue.await(second_band);
    }
    for (int index = items_ - 1; index >= 0; --index) {
      const ConvTiling::Item next_item = item_at(index - 1);
      slab_full(group).wait((items_ - index + 1) & 1);
#pragma unroll 1
      for (int row = first_row; row < kWidth; row += kStride) {
        if constexpr (!kFarAhead) second_band = epilogue.fetch(pixels, 1);
        prefetch(next_item, row);
        const bool is_last = row + kStride >= kWidth;
        pixels = pixels_at(is_last ? next_item : item, is_last ? first_row : row + kStride);
        const unsigned rows = slab(group) + row * kRowBytes;
        if constexpr (kFarAhead) {
          const auto third_band = epilogue.fetch(pixels, 0);
          const auto fourth_band = epilogue.fetch(pixels, 1);
          epilogue.finish(first_band, rows);
          epilogue.finish(second_band, rows + kBandRows * kRowBytes);
          if (is_last) slab_empty(group).arrive();
          first_band = third_band;
          second_band = fourth_band;
        } else {
          epilogue.finish(first_band, rows);
          first_band = epilogue.fetch(pixels, 0);
          if (!joins_bands) epilogue.finish(second_band, rows + kBandRows * kRowBytes);
        }
      }
      if constexpr (!kFarAhead) slab_empty(group).arrive();
      item = next_item;
    }
    epilogue.finish();
    if (pass.partials == nullptr) return;

    constexpr int kThreads = kEpilogues * kWarpgroupThreads;
    const auto meet = [] { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); };
    const int thread = threadIdx.x % kThreads;
    const int slots = kThreads / kPacksPerRow / tiling_.out_blocks;
    const int tile_channels = tiling_.out_blocks * kBlock;
    meet();
    epilogue.leave_partials(slab(0), thread / kPacksPerRow % slots, tile_channels, block_of(group));
    meet();
    merge_partials(pass, slab(0), slots << int{joins_bands}, tile_channels >> int{joins_bands}, first_channel_, part_,
                   thread);
  }

  const FusedConv<Pass>& kernel_;
  const ConvTiling& tiling_;
  const Gather& gather_;
  int first_channel_;
  int part_;
  int items_;
  Ring weights_;
  Ring pixels_;
};
#endif

/// Codes, as the FP8 kernels' tiling counts them.
inline InputRows in_pairs(const InputRows& codes) { return {{codes.data, DType::Float16}, codes.pitch / 2}; }

template <class Pass, class T, int kWidth, bool kSmooth>
__global__ void __launch_bounds__(hopper_conv_threads(), 1)
    hopper_conv([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap weights,
                [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap pixels,
                [[maybe_unused]] const HT_GRID_CONSTANT FusedConv<Pass> kernel) {
#ifdef HT_HOPPER_KERNELS
  HopperConv<Pass, FusedAccess<T, kSmooth>, kWidth>(kernel).run(weights, pixels, pixels);
#endif
}

template <class Pass, class T, bool kSmooth>
auto* hopper_conv_of_width([[maybe_unused]] int width) {
  if constexpr (kSmooth) {
    return hopper_conv<Pass, T, kSmoothConvWidth, true>;
  } else {
    if constexpr (!std::is_same_v<Pass, ChainGradientSums>) {
      if (width == 256) return hopper_conv<Pass, T, 256, false>;
    }
    return width == 192 ? hopper_conv<Pass, T, 192, false> : hopper_conv<Pass, T, 128, false>;
  }
}

template <bool kSmooth, class Pass>
void run_on_hopper(const FusedConv<Pass>& kernel, GpuStream stream) {
  const ConvTiling& tiling = kernel.tiling;
  const Gather& gather = tiling.gather;
  visit_half(kernel.problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(hopper_conv_of_width<Pass, T, kSmooth>(tiling.width),
                 {dim3(tiling.channel_tiles, tiling.parts), hopper_conv_threads(), kHopperSharedBytes}, stream,
                 map_weights(kernel.weight.data, kernel.problem.out_channels, gather.taps(), tiling.weight_channels()),
                 map_pixels(kernel.activations.source, gather, tiling.boxes), kernel);
  });
}

}  // namespace halftone::detail
