#include "layers/conv/own/tensor_map.h"

#include <cuda_runtime_api.h>

#include "core/base/check.h"
#include "layers/conv/own/box_map.h"

namespace halftone::detail {
namespace {

constexpr cuuint64_t kElementBytes = 2;

/// Looked up, because linking the driver would keep the program from starting where there is none.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kSinceVersion = 12000;
  cudaGetDriverEntryPointByVersion(name, &address, kSinceVersion, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  if (address == nullptr) fail("conv2d", "the driver lacks {}", name);
  return reinterpret_cast<Function*>(address);
}

void check(CUresult status) {
  if (status != CUDA_SUCCESS)
    fail("conv2d", "the driver refused a tensor map, with error {}", static_cast<int>(status));
}

cuuint64_t wide(int value) { return static_cast<cuuint64_t>(value); }

}  // namespace

CUtensorMap map_pixels(const InputRows& pixels, const Gather& gather, const Boxes& boxes) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const cuuint64_t sizes[] = {wide(gather.channels), wide(gather.x.extent), wide(gather.y.extent), wide(gather.images)};
  // With merged taps, neighbouring pixels overlap.
  const cuuint64_t element_bytes = size_of(pixels.dtype);
  const cuuint64_t pixel = pixels.pitch * element_bytes;
  const cuuint64_t strides[] = {pixel, pixel * gather.row_pixels, pixel * gather.row_pixels * gather.y.extent};
  const int lower[] = {gather.x.lower, gather.y.lower};
  const int upper[] = {gather.x.upper(), gather.y.upper()};
  const cuuint32_t steps[] = {1, static_cast<cuuint32_t>(gather.x.stride), static_cast<cuuint32_t>(gather.y.stride), 1};
  CUtensorMap map;
  check(encode(&map, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
               const_cast<void*>(pixels.data), sizes, strides, lower, upper, boxes.row_bytes / element_bytes,
               boxes.rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               boxes.is_narrow() ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

CUtensorMap map_weights(const void* data, int filters, int taps, int channels) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {wide(channels), wide(taps), wide(filters)};
  const cuuint64_t strides[] = {channels * kElementBytes, channels * kElementBytes * taps};
  const cuuint32_t box[] = {kBlock, 1, kBlock};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  check(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<void*>(data), sizes, strides, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

CUtensorMap map_boxes(const InputRows& pixels, const MapSizes& extents, const MapSizes& cells, const MapSizes& steps) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  cuuint64_t sizes[4];
  cuuint32_t box[4];
  cuuint32_t spacing[4];
  for (int dim = 0; dim < 4; ++dim) {
    sizes[dim] = extents[dim];
    box[dim] = cells[dim] * steps[dim];
    spacing[dim] = steps[dim];
  }
  const cuuint64_t pixel = pixels.pitch * kElementBytes;
  const cuuint64_t strides[] = {pixel, pixel * sizes[1], pixel * sizes[1] * sizes[2]};
  const CUtensorMapSwizzle swizzle = cells[0] == kBlock       ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : cells[0] == kBlock / 2 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                              : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map;
  check(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(pixels.data), sizes, strides, box, spacing,
               CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace halftone::detail
