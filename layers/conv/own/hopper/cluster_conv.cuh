// The forward pass and the data gradient on Hopper, for problems with too few tiles to fill the card. Their time is
// latency, so a thread block does one short piece of work, and prepares while the previous kernel still runs.
//
// A square tile of kSide channels by kSide positions belongs to a cluster, whose blocks may divide K. Each then sends
// its accumulators to the others' inboxes, so that block r adds up and finishes the r-th share of the positions. The
// grid is (cluster_blocks, channel_tiles, position_tiles * phases), and ClusterLayout gives the shared memory.
//
// For each 64 channels of the tile there are two warpgroups:
//
//   a consumer   applies the prologue to each stage, multiplies, exchanges, and rounds its share into a slab
//   a finisher   loads the epilogue's other inputs meanwhile, and then runs the epilogue on the slab
//
// The last finishing warp first issues the TMA loads. A stage holds one step along K: the weights, then the pixels.
#pragma once

#include <utility>

#include "core/kernels/start.cuh"
#include "layers/conv/own/hopper/wgmma.cuh"

namespace halftone::detail {

#ifdef HT_HOPPER_KERNELS
template <class Pass, class T, int kSide>
class ClusterConv {
 public:
  __device__ __forceinline__ explicit ClusterConv(const FusedConv<Pass>& kernel)
      : kernel_(kernel),
        tiling_(kernel.tiling),
        gather_(kernel.tiling.gather),
        rank_(blockIdx.x),
        first_channel_(blockIdx.y * kSide),
        ring_{shared_memory() + layout().stages(), layout().stage_bytes(), tiling_.pixel_stages, shared_memory()} {
    rank_bits_ = __ffs(tiling_.cluster_blocks) - 1;
    share_ = tiling_.cluster_share(first_channel_, blockIdx.z, rank_);
  }

  __device__ __forceinline__ void run(const CUtensorMap& weight_map, const CUtensorMap& pixel_map) {
    const int warp = warp_index();
    const bool loads = warp == 2 * kRoleWarps - 1;
    if (threadIdx.x < kMostStages) {
      ring_.init(threadIdx.x, 1, kRoleWarps);
      if (threadIdx.x == 0) {
        inbox_full().init(1);
        if (is_split()) inbox_full().expect_bytes(layout().inbox_bytes());
      }
      fence_proxy_async();
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (loads && elect_one()) prefetch(weight_map, pixel_map);
    __syncthreads();
    // The cluster's barrier tells a block that the others' inboxes are ready.
    if (is_split()) arrive_in_cluster();
    await_earlier_kernels();

    if (warp < kRoleWarps) return consume(warp);
    if (loads && elect_one()) load(weight_map, pixel_map);
    __syncwarp();
    visit_form(kernel_.epilogue, kernel_.runs_epilogue,
               [&](const Pass& pass, auto... /*formless*/) { finish(pass, warp - kRoleWarps); });
  }

 private:
  using Access = PackedAccess<T>;
  using Step = ConvTiling::Step;
  using Tile = WgmmaAccumulators<T, kSide>;
  static constexpr bool kIsBackward = std::is_same_v<Pass, ChainGradientSums>;
  static constexpr int kGroups = kSide / kBlock;
  static constexpr int kRoleWarps = kGroups * kWarpgroupWarps;
  static constexpr int kRoleThreads = kRoleWarps * kWarp;
  /// A thread's accumulators for eight positions are one float4.
  static constexpr int kOctets = kSide / 8;
  enum NamedBarrier { kConsumers = 1, kFinishers };

  __device__ __forceinline__ static constexpr ClusterLayout layout() { return {kSide}; }
  __device__ __forceinline__ bool is_split() const { return layout().may_split() && rank_bits_ > 0; }
  __device__ __forceinline__ static Barrier inbox_full() { return {shared_memory() + Ring::kBytesOfBarriers}; }
  __device__ __forceinline__ static unsigned inbox() { return shared_memory() + ClusterLayout::inbox(); }
  __device__ __forceinline__ static unsigned slab(int group) {
    return shared_memory() + layout().stages() + group * kSide * kRowBytes;
  }
  __device__ __forceinline__ unsigned pixel_stage() const { return ring_.stage() + kGroups * kBlockBytes; }

  /// Unlike __syncthreads(), the two roles may call this from different places.
  __device__ __forceinline__ static void meet_at_slabs() { asm volatile("barrier.sync 0;" ::: "memory"); }
  template <NamedBarrier kWhich>
  __device__ __forceinline__ static void meet() {
    asm volatile("bar.sync %0, %1;" ::"n"(int{kWhich}), "n"(kRoleThreads) : "memory");
  }
  __device__ __forceinline__ static void arrive_in_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  __device__ __forceinline__ static void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  __device__ __forceinline__ Gather::Tap tap_of(const Step& step) const {
    return gather_.tap(share_.item.phase, step.i, step.j);
  }
  __device__ __forceinline__ Step after(const Step& step) const { return tiling_.after(step, share_.item.phase); }

  /// Calls visit(group, box) for a step's boxes of weights.
  template <class Visit>
  __device__ __forceinline__ void for_each_weight_box(const Step& step, const Visit& visit) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      visit(group, tiling_.weight_box<kIsBackward>(first_channel_ + group * kBlock, step.k_channel));
  }

  /// Of the tiles that share these weights, only the first asks for them.
  __device__ __forceinline__ void prefetch(const CUtensorMap& weight_map, const CUtensorMap& pixel_map) const {
    prefetch_tensor_map(weight_map);
    prefetch_tensor_map(pixel_map);
    constexpr int kMostSteps = 16;
    Step step = share_.first;
#pragma unroll 1
    for (int left = share_.item.first_position == 0 ? lesser(share_.steps, kMostSteps) : 0; left > 0;
         --left, step = after(step)) {
      for_each_weight_box(step, [&](int /*group*/, ConvTiling::WeightBox box) {
        tma_prefetch_weights(weight_map, box, tap_of(step).index);
      });
    }
  }

  __device__ __forceinline__ void load(const CUtensorMap& weight_map, const CUtensorMap& pixel_map) {
    Step step = share_.first;
#pragma unroll 1
    for (int left = share_.steps; left > 0; --left, step = after(step), ring_.advance()) {
      const Gather::Tap tap = tap_of(step);
      ring_.start_loading(layout().stage_bytes());
      tma_load_pixels(pixel_stage(), pixel_map, gather_, share_.item.first_position, tap, step.k_channel, ring_.full());
      for_each_weight_box(step, [&](int group, ConvTiling::WeightBox box) {
        tma_load_weights(ring_.stage() + group * kBlockBytes, weight_map, box, tap.index, ring_.full());
      });
    }
  }

  __device__ __forceinline__ void consume(int warp) {
    const int group = warp / kWarpgroupWarps;
    Tile tile;
    if (!kIsBackward && kernel_.has_prologue()) {
      visit_form(kernel_.activations, [&](const ChainView& chain) { multiply_transformed(tile, chain, warp); });
    } else {
      multiply(tile, group, [&] { ring_.full().wait(ring_.parity); });
    }
    if (is_split()) {
      exchange(tile, warp);
    } else {
      // The slabs lie over the stages, which another warp may still be reading.
      meet<kConsumers>();
      tile.leave_in_slab(slab(group), warp % kWarpgroupWarps);
    }
    meet_at_slabs();
  }

  template <class Prepare>
  __device__ __forceinline__ void multiply(Tile& tile, int group, const Prepare& prepare_stage) {
    Barrier used;
#pragma unroll 1
    for (int left = share_.steps; left > 0; --left, ring_.advance()) {
      prepare_stage();
      tile.template mma_async<4, kIsBackward, false>(matrix_descriptor(ring_.stage() + group * kBlockBytes),
                                                     matrix_descriptor(pixel_stage()));
      tile.wait_for_earlier();
      if (used.address != 0 && lane_index() == 0) used.arrive();
      used = ring_.empty();
    }
    tile.wait_for_all();
  }

  /// Each warp rewrites one band of a stage, with coefficients that it loaded a step ahead.
  __device__ __forceinline__ void multiply_transformed(Tile& tile, const ChainView& chain, int warp) {
    const auto pack_of_step = [](const Step& step) { return step.k_channel / kPack + pack_in_row(); };
    const auto has_channels = [&](const Step& step) { return pack_of_step(step) * kPack < chain.channels; };
    const auto steps_for = [&](const Step& step) {
      return ChainSteps<Access>(chain, has_channels(step) ? pack_of_step(step) : 0);
    };
    Step step = share_.first;
    ChainSteps<Access> steps = steps_for(step);
    multiply(tile, warp / kWarpgroupWarps, [&] {
      const ChainSteps<Access> next = steps_for(after(step));
      ring_.full().wait(ring_.parity);
      transform_lines<1>(steps, gather_, pixel_stage() + warp * kBandRows * kRowBytes, kBandRows,
                         share_.item.first_position + warp * kBandRows, tap_of(step), has_channels(step));
      fence_proxy_async();
      meet<kConsumers>();
      steps.bias = next.bias;
      steps.norm = next.norm;
      steps.recentre = next.recentre;
      step = after(step);
    });
  }

  /// An inbox is float4 [the block's octets of positions, senders, consumer threads], so a thread receives the parts of
  /// the very accumulators that it holds itself. It adds them in the senders' order, which keeps the result repeatable.
  __device__ __forceinline__ void exchange(const Tile& tile, int warp) const {
    constexpr int kSlotBytes = kRoleThreads * sizeof(float4);
    const int own_octets = kOctets >> rank_bits_;
    const unsigned place = inbox() + threadIdx.x * sizeof(float4);
    wait_for_cluster();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int spread = octet << rank_bits_;
      const float* sums = tile.accum + 4 * octet;
      asm volatile(
          "{\n.reg .u32 target, full;\n"
          "mapa.shared::cluster.u32 target, %0, %2;\n"
          "mapa.shared::cluster.u32 full, %1, %2;\n"
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [target], {%3, %4, %5, %6}, [full];\n}" ::
              "r"(place + (spread % kOctets + rank_) * kSlotBytes),
          "r"(inbox_full().address), "r"(spread / kOctets), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3])
          : "memory");
    }
    inbox_full().wait(0);
    const unsigned rows = pack_address(slab(warp / kWarpgroupWarps), lane_index() % 8,
                                       2 * (warp % kWarpgroupWarps) + lane_index() / 8 % 2);
#pragma unroll 1
    for (int octet = 0; octet < own_octets; ++octet) {
      float4 total{};
#pragma unroll 2
      for (int sender = 0; sender < tiling_.cluster_blocks; ++sender) {
        const float4 part = *shared_pointer<float4>(place + ((octet << rank_bits_) + sender) * kSlotBytes);
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
      }
      asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(rows + octet * 8 * kRowBytes),
                   "r"(pair_of<T>(total.x, total.y)), "r"(pair_of<T>(total.z, total.w))
                   : "memory");
    }
  }

  /// A group's four warps take turns at the bands of the block's share of the positions.
  __device__ __forceinline__ void finish(const Pass& pass, int warp) const {
    constexpr int kStride = kWarpgroupWarps * kBandRows;
    const int group = warp / kWarpgroupWarps;
    const int own_rows = kSide >> rank_bits_;
    Epilogue<Pass, Access> epilogue(kernel_, pass, first_channel_ + group * kBlock);
    const auto fetch = [&](int row) {
      const int pixel = epilogue.find_pixels(share_.item.first_position + rank_ * own_rows + row, share_.item.phase);
      return epilogue.fetch(row + lane_index() < own_rows ? pixel : -1, 0);
    };
    int row = warp % kWarpgroupWarps * kBandRows;
    auto band = fetch(row);
    if (is_split()) wait_for_cluster();
    meet_at_slabs();
#pragma unroll 1
    while (row < own_rows) {
      epilogue.finish(band, slab(group) + row * kRowBytes);
      if (kSide == kStride) break;
      row += kStride;
      if (row < own_rows) band = fetch(row);
    }
    if (pass.partials == nullptr) return;

    const int thread = threadIdx.x - kRoleThreads;
    const int slots = lesser(ceil_div(own_rows, kBandRows), kWarpgroupWarps) * (kWarp / kPacksPerRow);
    const unsigned table = slab(kGroups);
    epilogue.leave_partials(table, thread % kWarpgroupThreads / kPacksPerRow, kSide, group);
    meet<kFinishers>();
    merge_partials(pass, table, slots, kSide, first_channel_, (blockIdx.z << rank_bits_) + rank_, thread);
  }

  const FusedConv<Pass>& kernel_;
  const ConvTiling& tiling_;
  const Gather& gather_;
  int rank_;
  int first_channel_;
  Ring ring_;
  int rank_bits_;  ///< The cluster has 2^rank_bits_ blocks.
  ConvTiling::ClusterShare share_;
};
#endif

/// Two warpgroups for each 64 channels.
constexpr int cluster_conv_threads(int side) { return 4 * side; }

template <class Pass, class T, int kSide>
__global__ void __launch_bounds__(cluster_conv_threads(kSide), 2 * kBlock / kSide)
    cluster_conv([[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap weights,
                 [[maybe_unused]] const HT_GRID_CONSTANT CUtensorMap pixels,
                 [[maybe_unused]] const HT_GRID_CONSTANT FusedConv<Pass> kernel) {
#ifdef HT_HOPPER_KERNELS
  ClusterConv<Pass, T, kSide>(kernel).run(weights, pixels);
#endif
}

template <class Pass>
void run_in_clusters(const FusedConv<Pass>& kernel, GpuStream stream) {
  const ConvTiling& tiling = kernel.tiling;
  const Gather& gather = tiling.gather;
  const KernelShape shape{dim3(tiling.cluster_blocks, tiling.channel_tiles, tiling.position_tiles * gather.phases()),
                          cluster_conv_threads(tiling.width), ClusterLayout{tiling.width}.bytes(tiling.pixel_stages),
                          static_cast<unsigned>(tiling.cluster_blocks)};
  visit_half(kernel.problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(tiling.width == kBlock ? cluster_conv<Pass, T, kBlock> : cluster_conv<Pass, T, 2 * kBlock>, shape,
                 stream,
                 map_weights(kernel.weight.data, kernel.problem.out_channels, gather.taps(), tiling.weight_channels()),
                 map_pixels(kernel.activations.source, gather, tiling.boxes), kernel);
  });
}

}  // namespace halftone::detail
