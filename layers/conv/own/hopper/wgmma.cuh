// Hopper's wgmma: 64 x kWidth FP32 accumulators in the registers of a warpgroup, with both operands in shared memory.
#pragma once

#include "layers/conv/own/hopper/pipeline.cuh"

#ifdef HT_HOPPER_KERNELS
namespace halftone::detail {

/// The wgmma descriptor of an operand whose swizzle is as wide as its rows, and which may start at any row. A
/// transposed operand's rows run along K, and its blocks of columns, each a row long, lie `block_distance` bytes apart.
template <int kBytesOfRow = kRowBytes>
__device__ __forceinline__ std::uint64_t matrix_descriptor(unsigned address, unsigned block_distance = 16) {
  constexpr std::uint64_t kEightRows = 8 * kBytesOfRow / 16;
  constexpr std::uint64_t kSwizzle = kBytesOfRow == 128 ? 1 : 2;
  return kSwizzle << 62 | kEightRows << 32 | (block_distance / 16 << 16) | (address / 16 & 0x3FFF);
}

/// Adds to a descriptor's address, without the carry that would cost as much again.
__device__ __forceinline__ void advance(std::uint64_t& descriptor, int offset) {
  asm("{\n.reg .b32 low, high;\nmov.b64 {low, high}, %0;\nadd.s32 low, low, %1;\nmov.b64 %0, {low, high};\n}"
      : "+l"(descriptor)
      : "r"(offset));
}

/// What to add to a descriptor to advance by 16 along K.
template <bool kTransposed, int kBytesOfRow = kRowBytes>
constexpr int kDescriptorStepK = kTransposed ? 16 * kBytesOfRow / 16 : 16 * 2 / 16;

/// The compiler refuses an N = 256 wgmma in a kernel of four warpgroups, so that issues two of N = 128, this far apart.
template <int kBytesOfRow>
constexpr int kHalfOfWidest = 128 * kBytesOfRow / 16;

// clang-format off
#define HT_ACCUM_8(i) \
  "+f"(accum[i]), "+f"(accum[i + 1]), "+f"(accum[i + 2]), "+f"(accum[i + 3]), \
  "+f"(accum[i + 4]), "+f"(accum[i + 5]), "+f"(accum[i + 6]), "+f"(accum[i + 7])
#define HT_ACCUM_32(i) HT_ACCUM_8(i), HT_ACCUM_8(i + 8), HT_ACCUM_8(i + 16), HT_ACCUM_8(i + 24)
#define HT_FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
  "%23, %24, %25, %26, %27, %28, %29, %30, %31"
#define HT_FIRST_48 HT_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define HT_FIRST_64 HT_FIRST_48 ", " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define HT_FIRST_96 HT_FIRST_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, " \
  "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define HT_FIRST_128 HT_FIRST_96 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, " \
  "%114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define HT_WGMMA(shape, type, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." type "." type " {" operands ";" \
               : __VA_ARGS__ : "l"(a), "l"(b), "n"(int{kTransposeA}), "n"(int{kTransposeB}))
#define HT_WGMMA_OF_ANY_WIDTH(type) \
  if constexpr (kWidth == 64) { \
    HT_WGMMA("m64n64k16", type, HT_FIRST_32 "}, %32, %33, 1, 1, 1, %34, %35", HT_ACCUM_32(0)); \
  } else if constexpr (kWidth == 96) { \
    HT_WGMMA("m64n96k16", type, HT_FIRST_48 "}, %48, %49, 1, 1, 1, %50, %51", \
             HT_ACCUM_32(0), HT_ACCUM_8(32), HT_ACCUM_8(40)); \
  } else if constexpr (kWidth == 128) { \
    HT_WGMMA("m64n128k16", type, HT_FIRST_64 "}, %64, %65, 1, 1, 1, %66, %67", HT_ACCUM_32(0), HT_ACCUM_32(32)); \
  } else if constexpr (kWidth == 192) { \
    HT_WGMMA("m64n192k16", type, HT_FIRST_96 "}, %96, %97, 1, 1, 1, %98, %99", \
             HT_ACCUM_32(0), HT_ACCUM_32(32), HT_ACCUM_32(64)); \
  } else if constexpr (!kTransposeB) { \
    HT_WGMMA("m64n128k16", type, HT_FIRST_64 "}, %64, %65, 1, 1, 1, %66, %67", HT_ACCUM_32(0), HT_ACCUM_32(32)); \
    advance(b, kHalfOfWidest<kBytesOfRowB>); \
    HT_WGMMA("m64n128k16", type, HT_FIRST_64 "}, %64, %65, 1, 1, 1, %66, %67", HT_ACCUM_32(64), HT_ACCUM_32(96)); \
    advance(b, -kHalfOfWidest<kBytesOfRowB>); \
  } else { \
    HT_WGMMA("m64n256k16", type, HT_FIRST_128 "}, %128, %129, 1, 1, 1, %130, %131", \
             HT_ACCUM_32(0), HT_ACCUM_32(32), HT_ACCUM_32(64), HT_ACCUM_32(96)); \
  }
#define HT_FP8_WGMMA(shape, types, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." types " {" operands ", 1, 1, 1;" \
               : __VA_ARGS__ : "l"(a), "l"(b))
#define HT_FP8_WGMMA_OF_ANY_WIDTH(types) \
  if constexpr (kWidth == 192) { \
    HT_FP8_WGMMA("m64n192k32", types, HT_FIRST_96 "}, %96, %97", HT_ACCUM_32(0), HT_ACCUM_32(32), HT_ACCUM_32(64)); \
  } else { \
    HT_FP8_WGMMA("m64n128k32", types, HT_FIRST_64 "}, %64, %65", HT_ACCUM_32(0), HT_ACCUM_32(32)); \
    if constexpr (kWidth == 256) { \
      advance(b, kHalfOfWidest<kBytesOfRowB>); \
      HT_FP8_WGMMA("m64n128k32", types, HT_FIRST_64 "}, %64, %65", HT_ACCUM_32(64), HT_ACCUM_32(96)); \
      advance(b, -kHalfOfWidest<kBytesOfRowB>); \
    } \
  }
#define HT_FP8_WGMMA_FROM_REGISTERS(types) \
  if constexpr (kWidth == 64) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.f32." types " {" HT_FIRST_32 \
                 "}, {%32, %33, %34, %35}, %36, %37, 1, 1;" \
                 : HT_ACCUM_32(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds})); \
  } else { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f32." types " {" HT_FIRST_64 \
                 "}, {%64, %65, %66, %67}, %68, %69, 1, 1;" \
                 : HT_ACCUM_32(0), HT_ACCUM_32(32) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds})); \
  }
// clang-format on

/// Comes before a group of wgmmas, once their registers have been written.
__device__ __forceinline__ void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Of every 8 columns, a thread holds two adjacent ones in row 16 * warp + lane / 4, then the same two 8 rows below.
template <class T, int kWidth>
struct WgmmaAccumulators {
  float accum[kWidth / 2];

  __device__ __forceinline__ WgmmaAccumulators() {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) accum[i] = 0;
    fence_registers();
  }

  /// Issues kMmasAlongK wgmmas of K = 16, and commits them as one group.
  template <int kMmasAlongK, bool kTransposeA, bool kTransposeB, int kBytesOfRowB = kRowBytes>
  __device__ __forceinline__ void mma_async(std::uint64_t a, std::uint64_t b) {
    begin_wgmmas();
#pragma unroll
    for (int mma = 0; mma < kMmasAlongK;
         ++mma, advance(a, kDescriptorStepK<kTransposeA>), advance(b, kDescriptorStepK<kTransposeB, kBytesOfRowB>)) {
      if constexpr (kIsFp16<T>) {
        HT_WGMMA_OF_ANY_WIDTH("f16")
      } else {
        HT_WGMMA_OF_ANY_WIDTH("bf16")
      }
    }
    commit_wgmmas();
  }

  /// The same for K = 32 codes, of which A's are E4M3. FP8 operands cannot be transposed.
  template <int kMmasAlongK, Fp8Format kFormatB, int kBytesOfRowB>
  __device__ __forceinline__ void fp8_mma_async(std::uint64_t a, std::uint64_t b) {
    begin_wgmmas();
#pragma unroll
    for (int mma = 0; mma < kMmasAlongK;
         ++mma, advance(a, kDescriptorStepK<false>), advance(b, kDescriptorStepK<false>)) {
      if constexpr (kFormatB == Fp8Format::E4M3) {
        HT_FP8_WGMMA_OF_ANY_WIDTH("e4m3.e4m3")
      } else {
        HT_FP8_WGMMA_OF_ANY_WIDTH("e4m3.e5m2")
      }
    }
    commit_wgmmas();
  }

  /// Issues one wgmma whose A is in registers, laid out as for mma.m16n8k32. Without kAdds it overwrites.
  template <Fp8Format kFormatB, bool kAdds>
  __device__ __forceinline__ void fp8_mma(const unsigned (&a)[4], std::uint64_t b) {
    if constexpr (kFormatB == Fp8Format::E4M3) {
      HT_FP8_WGMMA_FROM_REGISTERS("e4m3.e4m3")
    } else {
      HT_FP8_WGMMA_FROM_REGISTERS("e4m3.e5m2")
    }
  }

  /// Waits until only the last committed group may still be running.
  __device__ __forceinline__ static void wait_for_earlier() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  __device__ __forceinline__ void wait_for_all() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    fence_registers();
  }

  /// Rounds the accumulators into a slab of shared memory. They are transposed on the way, so that a row of the slab is
  /// one position's 64 channels. `warp` counts within the warpgroup.
  __device__ __forceinline__ void leave_in_slab(unsigned slab, int warp) const {
    const int lane = lane_index();
    const unsigned address = pack_address(slab, lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 8) {
      asm volatile(
          "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address + 2 * i * kRowBytes),
          "r"(pair_of<T>(accum[i], accum[i + 1])), "r"(pair_of<T>(accum[i + 2], accum[i + 3])),
          "r"(pair_of<T>(accum[i + 4], accum[i + 5])), "r"(pair_of<T>(accum[i + 6], accum[i + 7]))
          : "memory");
    }
  }

  /// Keeps the compiler from moving reads or writes of the accumulators across this point.
  __device__ __forceinline__ void fence_registers() {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) asm volatile("" : "+f"(accum[i])::"memory");
  }
};

/// The registers that each of 512 threads starts with. setmaxnreg then moves them from the producers to the others.
constexpr int kEqualRegisters = 128;

template <int kRegisters, int kFirst = kEqualRegisters>
__device__ __forceinline__ void set_warpgroup_registers() {
  if constexpr (kRegisters > kFirst) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
  if constexpr (kRegisters < kFirst) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace halftone::detail
#endif
