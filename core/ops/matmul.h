#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone::detail {

/// [m, k] times [k, n], or the same with a leading batch dimension, without the tape. The operands have one type,
/// and `dtype` is that or FP32.
Tensor gemm(std::string_view name, const Tensor& a, const Tensor& b, DType dtype);

/// The same for FP32, in TF32 or not, whatever the user's setting is.
Tensor float_gemm(std::string_view name, const Tensor& a, const Tensor& b, bool tf32);

/// The same into a contiguous `output`.
void gemm_into(std::string_view name, const Tensor& output, const Tensor& a, const Tensor& b);

/// For the gradient of an operand of type `own` that was multiplied as `computed`: an FP32 operand's is not rounded.
constexpr DType gradient_dtype(DType own, DType computed) { return own == DType::Float32 ? own : computed; }

}  // namespace halftone::detail
