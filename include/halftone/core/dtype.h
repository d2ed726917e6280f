// Element types and devices. Kernels include this header, so it includes almost nothing.
#pragma once

#include <cstdint>

namespace halftone {

enum class DType : std::uint8_t { Float32, Float16, BFloat16, Int64, Int32, UInt8, Bool };

/// A process drives one GPU: of those that CUDA_VISIBLE_DEVICES leaves visible, the first, or that of its local rank.
enum class Device : std::uint8_t { CPU, CUDA };

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_floating(DType dtype) { return dtype == DType::Float32 || is_half(dtype); }

/// Bytes per element.
constexpr int size_of(DType dtype) {
  if (dtype == DType::Int64) return 8;
  if (dtype == DType::Float32 || dtype == DType::Int32) return 4;
  return is_half(dtype) ? 2 : 1;
}

/// "fp32", "fp16", "bf16", "int64", "int32", "uint8" or "bool".
const char* name_of(DType dtype);
/// "cpu" or "cuda".
const char* name_of(Device device);

}  // namespace halftone
