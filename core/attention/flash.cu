// Runs flash_block.h on a GPU.
#include "core/attention/flash_block.h"
#include "core/attention/flash_hopper.cuh"
#include "core/device/card.h"
#include "core/device/tensor_map.h"
#include "core/kernels/generic.cuh"
#include "core/kernels/gpu_block.cuh"
#include "core/kernels/tensor_core.cuh"

namespace halftone::detail {

// Cards without tensor cores are never given these kernels.
#if __CUDA_ARCH__ >= 750
struct FlashGpu : GpuBlock {
  __device__ __forceinline__ static unsigned shared_address(int offset) {
    return static_cast<unsigned>(__cvta_generic_to_shared(shared_memory())) + offset;
  }

  using GpuBlock::store;
  /// To global memory. The compiler would split a plain store in four.
  template <class T>
  __device__ __forceinline__ static void store(void* address, const Pack<T>& pack) {
    __stwb(static_cast<uint4*>(address), same_bits<uint4>(pack));
  }

  /// Copies 16 bytes, or stores zeros without touching a source that does not exist.
  __device__ __forceinline__ static void copy_async(int target, const void* source, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(exists ? 16 : 0));
#else
    store(shared_memory() + target, exists ? load<uint4>(source) : uint4{});
#endif
  }
  __device__ __forceinline__ static void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  }

  template <bool kTransposed>
  __device__ __forceinline__ static void load_matrices(unsigned (&words)[4], int row) {
    if constexpr (kTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(row)));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(row)));
    }
  }
  template <class T>
  __device__ __forceinline__ static void mma_sync(float (&accum)[4], const unsigned (&a)[4], const unsigned* b) {
    detail::mma_sync<T>(accum, a, b);
  }
  template <class T>
  __device__ __forceinline__ static unsigned pair_of(float first, float second) {
    return detail::pair_of<T>(first, second);
  }
  __device__ __forceinline__ static float exp2(float exponent) {
    float power = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
  }

  __device__ __forceinline__ static float shuffle_xor(float value, int bits) {
    return __shfl_xor_sync(~0U, value, bits);
  }
  __device__ __forceinline__ static void sync_warp() { __syncwarp(); }
};
#endif

namespace {

template <class T, class Variant>
__global__ void __launch_bounds__(flash_resident_groups(Variant::kPass, Variant::kHead, Variant::kPlain) *
                                      kScoreTileThreads,
                                  1) flash_attention([[maybe_unused]] const HT_GRID_CONSTANT FlashMaps maps,
                                                     [[maybe_unused]] const HT_GRID_CONSTANT Flash flash) {
  await_earlier_kernels();
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  using Copies = TmaCopies<FlashGpu, Variant::kPass, Variant::kHead>;
  FlashBlock<FlashGpu, Copies, WarpgroupProducts<FlashGpu, T, Variant::kHead>, T, Variant>(flash).run({flash, maps});
#elif __CUDA_ARCH__ >= 750
  if constexpr (kIsFp16<T> || __CUDA_ARCH__ >= 800) {
    using Copies = ThreadCopies<FlashGpu, T, Variant::kPass, Variant::kHead>;
    FlashBlock<FlashGpu, Copies, WarpProducts<FlashGpu, T, Variant::kHead>, T, Variant>(flash).run({flash});
  }
#endif
}

CUtensorMap map_matrices(const FlashMatrices<const void>& matrices, int batches, int head) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const BatchStrides& batch = matrices.batch;
  const int counts[] = {matrices.width, matrices.rows, batch.size[0].value(), batch.size[1].value(),
                        batches / batch.size[0].value() / batch.size[1].value()};
  const int64_t steps[] = {matrices.pitch, batch.stride[0], batch.stride[1], batch.stride[2]};
  cuuint64_t sizes[5] = {static_cast<cuuint64_t>(counts[0])};
  cuuint64_t strides[4];
  for (int dim = 1; dim < 5; ++dim) {
    sizes[dim] = steps[dim - 1] == 0 ? 1 : counts[dim];
    strides[dim - 1] = greater<int64_t>(steps[dim - 1], kPack) * 2;
  }
  const cuuint32_t box[] = {lesser<cuuint32_t>(head, 64), kScoreTile, 1, 1, 1};
  const cuuint32_t ones[] = {1, 1, 1, 1, 1};
  CUtensorMap map;
  check_tensor_map("attention", encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, const_cast<void*>(matrices.data), sizes,
                                       strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                       head == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

template <class T, class Variant>
void start_flash(const Flash& flash, GpuStream stream) {
  constexpr FlashPass kPass = Variant::kPass;
  FlashMaps maps{};
  for (int which = 0; which < 2 && target_card(Device::CUDA)->runs_sm90a; ++which) {
    maps.walked[which] = map_matrices(flash.walked<kPass>(which), flash.batches, Variant::kHead);
    if (which == 0 || kPass != FlashPass::Forward)
      maps.owned[which] = map_matrices(flash.owned<kPass>(which), flash.batches, Variant::kHead);
  }
  start_kernel(
      flash_attention<T, Variant>,
      {static_cast<unsigned>(flash.blocks()), flash.tiling.groups * kScoreTileThreads, flash.tiling.shared_bytes},
      stream, maps, flash);
}

}  // namespace

void Flash::gpu(GpuStream stream) const {
  visit_half(dtype, [&]<class T>(T* /*type*/) {
    visit_flash_variant(*this, [&](auto variant) { start_flash<T, decltype(variant)>(*this, stream); });
  });
}

HT_GPU_ELEMENT_KERNEL(TileMask);
HT_GPU_ELEMENT_KERNEL(DrawKeptScores);
HT_GPU_ROW_KERNEL(WeighScores);

}  // namespace halftone::detail
