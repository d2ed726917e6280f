// The convolutions for sm_75 and later, on mma.sync. A block of eight warps computes a 128x128 tile in steps of K = 64,
// double-buffered. The next step's operands are loaded into registers, where the prologue is applied, during the MMAs.
#include "core/kernels/start.cuh"
#include "core/kernels/tensor_core.cuh"
#include "layers/conv/own/fusions.cuh"

namespace halftone::detail {
namespace {

constexpr int kThreads = 256;
/// A step's operands in shared memory are four blocks of 64x64: two of A, then two of B.
constexpr int kStepBytes = 4 * kBlockBytes;
constexpr int kRowsPerRound = kThreads / kPacksPerRow;
constexpr int kRounds = kStepBytes / kRowBytes / kRowsPerRound;

template <bool kTransposed>
__device__ __forceinline__ void ldmatrix(unsigned address, unsigned (&words)[4]) {
#if __CUDA_ARCH__ >= 750
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address));
  }
#endif
}

/// One warp's accumulators: 32 rows by 64 columns of the tile.
template <class T>
struct WarpTile {
  int first_row = warp_index() % 4 * 32;
  int column_block = warp_index() / 4;
  float accum[2][8][4] = {};

  /// A transposed operand's rows in shared memory run along K.
  template <bool kRowsTransposed, bool kColumnsTransposed>
  __device__ __forceinline__ void add_step(unsigned step) {
    const unsigned rows = step + first_row / kBlock * kBlockBytes;
    const unsigned columns = step + (2 + column_block) * kBlockBytes;
    const int line = lane_index() % 8;
    const int odd = lane_index() & 8;
    const int upper = (lane_index() & 16) / 2;
    const auto address = [line](bool transposed, unsigned tile, int along, int k) {
      return transposed ? pack_address(tile, k + line, along / kPack) : pack_address(tile, along + line, k / kPack);
    };
#pragma unroll
    for (int k = 0; k < kBlock; k += 16) {
      unsigned a[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        ldmatrix<kRowsTransposed>(address(kRowsTransposed, rows, first_row % kBlock + 16 * i + odd, k + upper), a[i]);
      }
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        unsigned b[4];
        ldmatrix<kColumnsTransposed>(address(kColumnsTransposed, columns, 8 * j + upper, k + odd), b);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          mma_sync<T>(accum[i][j], a[i], b);
          mma_sync<T>(accum[i][j + 1], a[i], b + 2);
        }
      }
    }
  }

  __device__ __forceinline__ int row_of(int i) const { return first_row + 16 * i + lane_index() / 4; }
};

/// A thread's packs of a step: round r is row r * kRowsPerRound + row() of the four blocks.
template <class T>
struct StepInFlight {
  Pack<T> packs[kRounds];
  unsigned loaded = 0;  ///< A bit for each round that is not padding.

  __device__ __forceinline__ static int row() { return static_cast<int>(threadIdx.x / kPacksPerRow); }

  /// Row -1 is padding, as are channels from `channels` on.
  __device__ __forceinline__ void load(int round, const Input& tensor, int64_t tensor_row, int pitch, int first_channel,
                                       int channels) {
    const int channel = first_channel + pack_in_row() * kPack;
    const bool exists = tensor_row >= 0 && channel < channels;
    packs[round] = exists ? load_pack(tensor.as<T>() + tensor_row * pitch + channel) : Pack<T>{};
    loaded = (loaded & ~(1U << round)) | (exists ? 1U << round : 0);
  }

  template <int kCount>
  __device__ __forceinline__ void apply(const ChainView& chain, int first_round, int first_channel) {
    const int pack = first_channel / kPack + pack_in_row();
    if (pack >= chain.packs()) return;
    const ChainSteps<PackedAccess<T>> steps(chain, pack);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if ((loaded >> (first_round + i) & 1) != 0)
        packs[first_round + i] = apply_prologue(steps, packs[first_round + i]);
    }
  }

  __device__ __forceinline__ void store(unsigned step) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      store_shared(pack_address(step, round * kRowsPerRound + row(), pack_in_row()), packs[round]);
    }
  }
};

/// load(step) starts a step's loads, finish(step) applies the prologue, and multiply(step, address) consumes it. Shared
/// memory is free again on return.
template <class T, class Load, class Finish, class Multiply>
__device__ __forceinline__ void run_steps(int steps, const StepInFlight<T>& flight, const Load& load,
                                          const Finish& finish, const Multiply& multiply) {
  if (steps > 0) load(0);
  for (int step = 0; step < steps; ++step) {
    const unsigned address = shared_memory() + step % 2 * kStepBytes;
    finish(step);
    flight.store(address);
    __syncthreads();
    if (step + 1 < steps) load(step + 1);
    multiply(step, address);
  }
  __syncthreads();
}

/// M is positions, N is result channels, and K is the gathered channels and the taps.
template <class Pass, class T>
__device__ __forceinline__ void multiply_tile(const FusedConv<Pass>& kernel, const ConvTiling::Item& item,
                                              int first_channel, WarpTile<T>& tile) {
  constexpr bool kIsBackward = std::is_same_v<Pass, ChainGradientSums>;
  const Gather& gather = kernel.tiling.gather;
  const int out_channels = kernel.tiling.out_channels;
  const int taps = gather.tap_count(item.phase);
  const int across = gather.x.taps[item.phase.x].count;
  const Gather::ChannelRange k_channels = gather.k_channels(first_channel, 2);
  const auto k_channel_of = [&](int step) { return k_channels.first + step / taps * kBlock; };
  StepInFlight<T> flight;
  const auto load = [&](int step) {
    const int k_channel = k_channel_of(step);
    const Gather::Tap tap = gather.tap(item.phase, step % taps / across, step % taps % across);
#pragma unroll
    for (int round = 0; round < kRounds / 2; ++round) {
      const int row = round * kRowsPerRound + flight.row();
      flight.load(round, kernel.activations.source, gather.source_pixel(gather.place(item.first_position + row), tap),
                  kernel.activations.source.pitch, k_channel, gather.channels);
      const int filter = kIsBackward ? k_channel + row % kBlock : first_channel + row;
      const int channels = kernel.tiling.weight_channels();
      const int channel = kIsBackward ? first_channel + row / kBlock * kBlock : k_channel;
      const bool exists = filter < (kIsBackward ? gather.channels : out_channels);
      flight.load(kRounds / 2 + round, kernel.weight, exists ? filter * gather.taps() + tap.index : -1, channels,
                  gather.is_grouped() ? 0 : channel, channels);
    }
  };
  const auto finish = [&](int step) {
    if (!kIsBackward && kernel.has_prologue())
      flight.template apply<kRounds / 2>(kernel.activations, 0, k_channel_of(step));
  };
  const int own_channel = first_channel + tile.column_block * kBlock;
  run_steps(taps * ceil_div(k_channels.end - k_channels.first, kBlock), flight, load, finish,
            [&](int step, unsigned address) {
              if (gather.is_grouped() ? own_channel == k_channel_of(step) : own_channel < out_channels)
                tile.template add_step<false, kIsBackward>(address);
            });
}

template <class Pass, class T>
__global__ void __launch_bounds__(kThreads) convolve(const HT_GRID_CONSTANT FusedConv<Pass> kernel) {
  await_earlier_kernels();
  const ConvTiling& tiling = kernel.tiling;
  const int first_channel = blockIdx.x * 2 * kBlock;
  const int part = blockIdx.y;
  const int block = warp_index() / 4;
  Epilogue<Pass, PackedAccess<T>> epilogue(kernel, kernel.epilogue, first_channel + block * kBlock);
  for (int index = tiling.item_count(part) - 1; index >= 0; --index) {
    const ConvTiling::Item item = tiling.item(part, index);
    WarpTile<T> tile;
    multiply_tile(kernel, item, first_channel, tile);

    // Each warp reads back only the results that it wrote.
    const unsigned results = shared_memory() + block * kPortableWidth * kRowBytes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float(&accum)[4] = tile.accum[i][j];
        auto* upper = shared_pointer<unsigned>(pack_address(results, tile.row_of(i), j)) + lane_index() % 4;
        upper[0] = pair_of<T>(accum[0], accum[1]);
        upper[8 * kRowBytes / 4] = pair_of<T>(accum[2], accum[3]);
      }
    }
    __syncwarp();
    const int pixels = epilogue.find_pixels(item.first_position + tile.first_row, item.phase);
#pragma unroll 1
    for (int band = 0; band < 2; ++band) {
      epilogue.finish(epilogue.fetch(pixels, band), results + (tile.first_row + band * kBandRows) * kRowBytes);
    }
    __syncthreads();
  }
  if (kernel.epilogue.partials == nullptr) return;
  constexpr int kSlots = kRowsPerRound / 2;
  epilogue.leave_partials(shared_memory(), threadIdx.x / kPacksPerRow % kSlots, 2 * kBlock, block);
  __syncthreads();
  merge_partials(kernel.epilogue, shared_memory(), kSlots, 2 * kBlock, first_channel, part, threadIdx.x);
}

/// M is output channels, N is the input's taps and channels, and K is positions.
template <class T>
__global__ void __launch_bounds__(kThreads) weight_gradient(const HT_GRID_CONSTANT FusedWeightGradient kernel) {
  await_earlier_kernels();
  const WeightTiling& tiling = kernel.tiling;
  const Gather& gather = tiling.gather;
  const WeightTile at(tiling);
  const WeightTiling::ColumnBlock blocks[2] = {at.column_block(tiling, 0), at.column_block(tiling, 1)};
  WarpTile<T> tile;
  StepInFlight<T> flight;
  const auto load = [&](int step) {
#pragma unroll
    for (int round = 0; round < kRounds / 2; ++round) {
      const int block = round / 2;
      const int position = (at.split + step * tiling.split_k) * kBlock + round % 2 * kRowsPerRound + flight.row();
      flight.load(round, kernel.output_grad, position < gather.positions ? position : -1, kernel.output_grad.pitch,
                  at.first_out_channel + block * kBlock, tiling.out_channels);
      flight.load(kRounds / 2 + round, kernel.activations.source,
                  gather.source_pixel(gather.place(position), blocks[block].tap), kernel.activations.source.pitch,
                  blocks[block].first_channel, gather.channels);
    }
  };
  const auto finish = [&](int /*step*/) {
    if (!kernel.has_prologue()) return;
    flight.template apply<2>(kernel.activations, kRounds / 2, blocks[0].first_channel);
    flight.template apply<2>(kernel.activations, kRounds / 2 + 2, blocks[1].first_channel);
  };
  run_steps(ceil_div(tiling.steps - at.split, tiling.split_k), flight, load, finish,
            [&](int /*step*/, unsigned address) { tile.template add_step<true, true>(address); });

  const WeightTiling::ColumnBlock block = at.column_block(tiling, tile.column_block);
#pragma unroll
  for (int i = 0; i < 2; ++i)
    store_partials(kernel, at.split, at.first_out_channel + tile.row_of(i), block, tile.accum[i][0]);
}

}  // namespace

template <class Pass>
void FusedConv<Pass>::gpu(GpuStream stream) const {
  if constexpr (std::is_same_v<Pass, ChainGradientSums>) {
    if (joined.gradient) return run_joined_on_hopper(*this, stream);
  }
  if (is_fp8()) {
    return epilogue.codes == Codes::All ? run_fp8_on_hopper<Codes::All>(*this, stream)
                                        : run_fp8_on_hopper<Codes::None>(*this, stream);
  }
  if (tiling.is_clustered()) return run_in_clusters(*this, stream);
  if (tiling.on_hopper) return is_smooth() ? run_on_hopper<true>(*this, stream) : run_on_hopper<false>(*this, stream);
  visit_half(problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(convolve<Pass, T>, {dim3(tiling.channel_tiles, tiling.parts), kThreads, 2 * kStepBytes}, stream,
                 *this);
  });
}

template void FusedConv<ChainStatistics>::gpu(GpuStream) const;
template void FusedConv<ChainForward>::gpu(GpuStream) const;
template void FusedConv<ChainGradientSums>::gpu(GpuStream) const;

void FusedWeightGradient::gpu(GpuStream stream) const {
  if (is_fp8()) return run_fp8_on_hopper(*this, stream);
  if (tiling.on_hopper) return run_on_hopper(*this, stream);
  visit_half(problem.dtype, [&]<class T>(T* /*type*/) {
    start_kernel(weight_gradient<T>,
                 {dim3(tiling.out_tiles, tiling.column_tiles, tiling.split_k), kThreads, 2 * kStepBytes}, stream,
                 *this);
  });
}

}  // namespace halftone::detail
