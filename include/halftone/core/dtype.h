// Element types and devices. Kernels include this header, so it includes almost nothing.
#pragma once

#include <cstdint>

namespace halftone {

enum class DType : std::uint8_t { Float32, Float16, BFloat16, Int64, Int32, UInt8, Bool };

/// A process drives one GPU: of those that CUDA_VISIBLE_DEVICES leaves visible, the first, or that of its local rank.
enum class Device : std::uint8_t { CPU, CUDA };

/// Bytes per element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::Int64: return 8;
    case DType::Float32:
    case DType::Int32: return 4;
    case DType::Float16:
    case DType::BFloat16: return 2;
    case DType::UInt8:
    case DType::Bool: break;
  }
  return 1;
}

constexpr bool is_floating(DType dtype) {
  switch (dtype) {
    case DType::Float32:
    case DType::Float16:
    case DType::BFloat16: return true;
    case DType::Int64:
    case DType::Int32:
    case DType::UInt8:
    case DType::Bool: break;
  }
  return false;
}

constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

/// "fp32", "fp16", "bf16", "int64", "int32", "uint8" or "bool".
const char* name_of(DType dtype);
/// "cpu" or "cuda".
const char* name_of(Device device);

}  // namespace halftone
