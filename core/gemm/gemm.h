#pragma once

#include "core/kernels/elements.h"

namespace halftone::detail {

struct MatrixLayout {
  bool transposed = false;  ///< Column-major.
  int64_t pitch = 0;
  int64_t batch_stride = 0;
  int64_t alignment = 0;  ///< Of every matrix's first element, in bytes.
};

/// c[batches, m, n] = a[batches, m, k] b[batches, k, n], accumulated in FP32. c is contiguous.
struct GemmProblem {
  int64_t batches = 0;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixLayout a;
  MatrixLayout b;
  DType input_dtype = DType::Float32;
  DType output_dtype = DType::Float32;  ///< The inputs' type or FP32.
  bool tf32 = false;
  // cuBLASLt's epilogue, so only for a GPU. Both have the output's type, and are aligned to 16 bytes.
  bool has_bias = false;    ///< [n].
  bool has_addend = false;  ///< Laid out as c.

  double flops() const { return 2.0 * static_cast<double>(batches * m * n) * static_cast<double>(k); }
};

/// cuBLASLt's chosen algorithm. It lives as long as the process.
struct GemmEngine;

struct GemmChoice {
  const GemmEngine* engine = nullptr;
  int64_t workspace_bytes = 0;
};

/// Autotunes among cuBLASLt's suggestions the first time that it meets a problem, and caches the winner. The engine is
/// null only if there is none with the epilogue.
GemmChoice choose_gemm_engine(const GemmProblem& problem);

struct Gemm {
  GemmProblem problem;
  const GemmEngine* engine = nullptr;
  Input a;
  Input b;
  Output c;
  void* workspace = nullptr;
  Input bias = {};
  Input addend = {};

  void cpu() const;
  void gpu(GpuStream stream) const;
};

}  // namespace halftone::detail
