// mma.sync m16n8k16 on FP16 or BF16 operands with FP32 accumulators, for sm_75 and later.
#pragma once

#include "core/kernels/half.h"

namespace halftone::detail {

#define HT_MMA_16x8x16(type)                                                 \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <class T>
__device__ __forceinline__ void mma_sync(float (&accum)[4], const unsigned (&a)[4], const unsigned* b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kIsFp16<T>) {
    HT_MMA_16x8x16("f16");
  } else {
    HT_MMA_16x8x16("bf16");
  }
#elif __CUDA_ARCH__ >= 750
  // Turing has only m16n8k8, and is never given BF16.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

}  // namespace halftone::detail
