// Stores and sums under a condition, without a branch. The compiler would branch around the work that feeds them, and
// could then not interleave that work with the next row's, which is all that hides latency where few warps run.
#pragma once

#include "core/kernels/fp8.h"

namespace halftone::detail {

/// `target` is in global memory, and aligned to 16 bytes.
template <class T>
HT_PORTABLE void store_pack_if(bool condition, T* target, const Pack<T>& pack) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "{\n.reg .pred holds;\nsetp.ne.u32 holds, %5, 0;\n@holds st.global.v4.b32 [%0], {%1, %2, %3, %4};\n}" ::"l"(
          target),
      "r"(pack.word[0]), "r"(pack.word[1]), "r"(pack.word[2]), "r"(pack.word[3]), "r"(unsigned{condition}));
#else
  if (condition) store_pack(target, pack);
#endif
}

HT_PORTABLE void store_codes_if(bool condition, std::uint8_t* target, const Fp8Pack& codes) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "{\n.reg .pred holds;\nsetp.ne.u32 holds, %3, 0;\n@holds st.global.v2.b32 [%0], {%1, %2};\n}" ::"l"(target),
      "r"(codes.word[0]), "r"(codes.word[1]), "r"(unsigned{condition}));
#else
  if (condition) store_codes(target, codes);
#endif
}

HT_PORTABLE void store_byte_if(bool condition, std::uint8_t* target, std::uint8_t byte) {
#ifdef __CUDA_ARCH__
  asm volatile("{\n.reg .pred holds;\nsetp.ne.u32 holds, %2, 0;\n@holds st.global.u8 [%0], %1;\n}" ::"l"(target),
               "r"(unsigned{byte}), "r"(unsigned{condition}));
#else
  if (condition) *target = byte;
#endif
}

/// Adds `term` to `plain`, and `term * weight` to `weighted`.
HT_PORTABLE void add_if(bool condition, float& plain, float& weighted, float term, float weight) {
#ifdef __CUDA_ARCH__
  asm("{\n.reg .pred holds;\nsetp.ne.u32 holds, %4, 0;\n"
      "@holds add.f32 %0, %0, %2;\n@holds fma.rn.f32 %1, %2, %3, %1;\n}"
      : "+f"(plain), "+f"(weighted)
      : "f"(term), "f"(weight), "r"(unsigned{condition}));
#else
  if (!condition) return;
  plain += term;
  weighted += term * weight;
#endif
}

}  // namespace halftone::detail
