// Tiles in shared memory (see kRowBytes for their layout), named by 32-bit addresses.
#pragma once

#include "layers/conv/own/kernels.h"

namespace halftone::detail {

constexpr int kWarp = 32;
constexpr int kPacksPerRow = kBlock / kPack;

/// Aligned for the swizzle, whose pattern follows the address.
__device__ __forceinline__ unsigned shared_memory() {
  extern __shared__ __align__(1024) char all_shared[];
  return static_cast<unsigned>(__cvta_generic_to_shared(all_shared));
}

template <class T>
__device__ __forceinline__ T* shared_pointer(unsigned address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

__device__ __forceinline__ unsigned pack_address(unsigned tile, int row, int pack) {
  return tile + row * kRowBytes + ((pack ^ (row & 7)) << 4);
}

template <class T>
__device__ __forceinline__ Pack<T> load_shared(unsigned address) {
  Pack<T> pack;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.word[0]), "=r"(pack.word[1]), "=r"(pack.word[2]), "=r"(pack.word[3])
               : "r"(address));
  return pack;
}

template <class T>
__device__ __forceinline__ void store_shared(unsigned address, const Pack<T>& pack) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pack.word[0]), "r"(pack.word[1]),
               "r"(pack.word[2]), "r"(pack.word[3]));
}

/// Predicated, where the compiler would branch around the work that feeds it.
template <class T>
__device__ __forceinline__ void store_shared_if(bool condition, unsigned address, const Pack<T>& pack) {
  asm volatile(
      "{\n.reg .pred holds;\nsetp.ne.u32 holds, %5, 0;\n@holds st.shared.v4.b32 [%0], {%1, %2, %3, %4};\n}" ::"r"(
          address),
      "r"(pack.word[0]), "r"(pack.word[1]), "r"(pack.word[2]), "r"(pack.word[3]), "r"(unsigned{condition}));
}

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
/// Broadcast, so that the compiler knows it to be uniform.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarp), 0); }

}  // namespace halftone::detail
