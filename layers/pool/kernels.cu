#include "core/kernels/generic.cuh"
#include "layers/pool/kernels.h"

namespace halftone::detail {

#define HT_MAX_POOL_KERNELS(Access, Tap)                                     \
  template void run_elements_on_gpu(const MaxPool<Access, Tap>&, GpuStream); \
  template void run_elements_on_gpu(const MaxPoolBackward<Access, Tap>&, GpuStream)

HT_MAX_POOL_KERNELS(PackedAccess<float>, std::uint8_t);
HT_MAX_POOL_KERNELS(PackedAccess<Float16>, std::uint8_t);
HT_MAX_POOL_KERNELS(PackedAccess<BFloat16>, std::uint8_t);
HT_MAX_POOL_KERNELS(GeneralAccess, std::uint8_t);
HT_MAX_POOL_KERNELS(GeneralAccess, int);
template void run_elements_on_gpu(const MaxPool<PackedAccess<Float16>, std::uint8_t, 2>&, GpuStream);
template void run_elements_on_gpu(const MaxPool<PackedAccess<Float16>, std::uint8_t, 3>&, GpuStream);
template void run_elements_on_gpu(const MaxPool<PackedAccess<BFloat16>, std::uint8_t, 2>&, GpuStream);
template void run_elements_on_gpu(const MaxPool<PackedAccess<BFloat16>, std::uint8_t, 3>&, GpuStream);
HT_GPU_ELEMENT_KERNEL(AveragePool);

}  // namespace halftone::detail
