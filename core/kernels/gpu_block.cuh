// The LSTM, attention and depthwise kernels are written against a Machine, so that tests can run them on the host. This
// is what all three ask of it on a GPU.
#pragma once

#include "core/kernels/half.h"

namespace halftone::detail {

struct GpuBlock {
  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  /// Broadcast, so that the compiler knows it to be uniform.
  __device__ __forceinline__ static int warp() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0); }
  __device__ __forceinline__ static int block() { return static_cast<int>(blockIdx.x); }
  /// Aligned for TMA's swizzle, whose pattern follows the address.
  __device__ __forceinline__ static char* shared_memory() {
    extern __shared__ __align__(1024) char block_shared[];
    return block_shared;
  }
  __device__ __forceinline__ static void sync_block() { __syncthreads(); }

  template <class V>
  __device__ __forceinline__ static V load(const void* address) {
    // Copied first, or same_bits() would read the memory byte by byte.
    const Bits<V> bits = *static_cast<const Bits<V>*>(address);
    return same_bits<V>(bits);
  }
  template <class V>
  __device__ __forceinline__ static void store(void* address, const V& value) {
    *static_cast<Bits<V>*>(address) = same_bits<Bits<V>>(value);
  }

 private:
  /// The compiler moves these in one access.
  template <class V>
  using Bits = std::conditional_t<
      sizeof(V) == 16, uint4,
      std::conditional_t<sizeof(V) == 8, uint2, std::conditional_t<sizeof(V) == 4, unsigned, std::uint16_t>>>;
};

}  // namespace halftone::detail
