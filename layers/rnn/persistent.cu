// Runs team_block.h on a GPU.
#include "core/kernels/barrier.cuh"
#include "core/kernels/gpu_block.cuh"
#include "core/kernels/tensor_core.cuh"
#include "layers/rnn/recurrence.h"
#include "layers/rnn/team_block.h"

// Earlier cards are never given a cluster.
#if __CUDA_ARCH__ >= 900
#define HT_WITH_CLUSTERS(...) __VA_ARGS__
#else
#define HT_WITH_CLUSTERS(...)
#endif

namespace halftone::detail {
namespace {

struct Gpu : GpuBlock {
  /// Broadcast, so that the compiler knows it to be uniform.
  __device__ __forceinline__ static int warp() { return __shfl_sync(~0U, thread() / kWarpLanes, 0); }

  template <class T>
  __device__ __forceinline__ static void mma_sync(float (&accum)[4], const unsigned (&a)[4], const unsigned* b) {
    detail::mma_sync<T>(accum, a, b);
  }

  __device__ __forceinline__ static void sync_warp() { __syncwarp(); }
  __device__ __forceinline__ static void sync_cluster() {
    HT_WITH_CLUSTERS(asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");)
  }

  __device__ __forceinline__ static void init_mbarrier([[maybe_unused]] char* box) {
    HT_WITH_CLUSTERS(Barrier{address_of(box)}.init(1); fence_proxy_async();
                     asm volatile("fence.mbarrier_init.release.cluster;" ::
                                      : "memory");)
  }
  __device__ __forceinline__ static void expect_bytes([[maybe_unused]] char* box, [[maybe_unused]] int bytes) {
    HT_WITH_CLUSTERS(Barrier{address_of(box)}.expect_bytes(bytes);)
  }
  __device__ __forceinline__ static void await([[maybe_unused]] char* box, [[maybe_unused]] int parity) {
    HT_WITH_CLUSTERS(Barrier{address_of(box)}.wait(parity);)
  }
  __device__ __forceinline__ static void fence_proxy_async() { HT_WITH_CLUSTERS(detail::fence_proxy_async();) }
  __device__ __forceinline__ static void send([[maybe_unused]] int peer, [[maybe_unused]] const char* data,
                                              [[maybe_unused]] int bytes, [[maybe_unused]] char* box) {
    HT_WITH_CLUSTERS(asm volatile("{\n.reg .u32 target, box;\n"
                                  "mapa.shared::cluster.u32 target, %0, %3;\n"
                                  "mapa.shared::cluster.u32 box, %2, %3;\n"
                                  "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
                                  " [target], [%0], %1, [box];\n}" ::"r"(address_of(data)),
                                  "r"(bytes), "r"(address_of(box)), "r"(peer)
                                  : "memory");)
  }

  __device__ __forceinline__ static void count_in(unsigned* counter) {
#if __CUDA_ARCH__ >= 700
    asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
#endif
  }
  /// The count may wrap around.
  __device__ __forceinline__ static void await_count(const unsigned* counter, unsigned count) {
#if __CUDA_ARCH__ >= 700
    unsigned seen = 0;
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    } while (static_cast<int>(seen - count) < 0);
#endif
  }

#if __CUDA_ARCH__ >= 900
  __device__ __forceinline__ static unsigned address_of(const char* shared) {
    return static_cast<unsigned>(__cvta_generic_to_shared(shared));
  }
#endif
};

template <class Pass, class T, int kTiles, int kColumns>
__global__ void __launch_bounds__(kTeamThreads, 1) run_team(const HT_GRID_CONSTANT TeamLaunch<Pass> launch) {
  run_team_block<Gpu, Pass, T, kTiles, kColumns>(launch);
}

/// Errors show in cudaGetLastError().
template <class Pass>
void start_teams(void (*kernel)(TeamLaunch<Pass>), const TeamLaunch<Pass>& launch, GpuStream stream) {
  const Teams& teams = launch.teams;
  cudaLaunchAttribute together{};
  switch (teams.scope) {
    case TeamScope::Sequence:
    case TeamScope::Block: break;
    case TeamScope::Cluster:
      together.id = cudaLaunchAttributeClusterDimension;
      together.val.clusterDim = {static_cast<unsigned>(teams.blocks), 1, 1};
      break;
    case TeamScope::Grid:
      together.id = cudaLaunchAttributeCooperative;
      together.val.cooperative = 1;
      break;
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(teams.blocks_from(launch.first_team));
  config.blockDim = dim3(kTeamThreads);
  config.dynamicSmemBytes = teams.shared_bytes;
  config.stream = stream;
  config.attrs = &together;
  config.numAttrs = teams.scope == TeamScope::Block ? 0 : 1;
  // The most, and not this launch's need: launches in a graph share the setting.
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, target_card(Device::CUDA)->shared_bytes);
  cudaLaunchKernelEx(&config, kernel, launch);
}

}  // namespace

template <class Pass>
void run_teams(const Pass& pass, const Teams& teams, void* workspace, GpuStream stream) {
  if (teams.scope == TeamScope::Grid) cudaMemsetAsync(workspace, 0, teams.boards_offset(0), stream);
  TeamLaunch<Pass> launch{pass, teams, 0, static_cast<char*>(workspace)};
  for (; launch.first_team < teams.count; launch.first_team += teams.per_launch) {
    visit_team_variant(launch, [&]<class T>(T* /*type*/, auto tiles, auto columns) {
      start_teams(run_team<Pass, T, decltype(tiles)::value, decltype(columns)::value>, launch, stream);
    });
  }
}

template void run_teams(const LstmForward&, const Teams&, void*, GpuStream);
template void run_teams(const LstmBackward&, const Teams&, void*, GpuStream);

}  // namespace halftone::detail
