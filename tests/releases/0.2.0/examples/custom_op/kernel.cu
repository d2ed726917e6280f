#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "examples/custom_op/kernel.h"

template <class T>
__global__ void squared_relu_kernel(const void* input, void* output, std::int64_t count) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const float x = static_cast<const T*>(input)[index];
  static_cast<T*>(output)[index] = x < 0 ? 0.0F : x * x;  // fmaxf would hide a NaN.
}

void queue_squared_relu(const void* input, void* output, std::int64_t count, halftone::DType dtype, void* stream) {
  const auto kernel = dtype == halftone::DType::Float16    ? squared_relu_kernel<__half>
                      : dtype == halftone::DType::BFloat16 ? squared_relu_kernel<__nv_bfloat16>
                                                           : squared_relu_kernel<float>;
  kernel<<<count / 256 + 1, 256, 0, static_cast<cudaStream_t>(stream)>>>(input, output, count);
}
