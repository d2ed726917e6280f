#pragma once

#include <string>

#include "core/kernels/elements.h"

namespace halftone::detail {

struct ConvAxis {
  int input = 0;
  int output = 0;
  int kernel = 0;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
};

/// Activations are dense N, H, W, C, and weights dense K, R, S, C / groups.
struct ConvProblem {
  int batch = 0;
  int in_channels = 0;
  int out_channels = 0;
  int groups = 1;
  ConvAxis height;
  ConvAxis width;
  DType dtype = DType::Float32;
  bool tf32 = false;
  /// A linear layer, as a 1x1 convolution of one line of pixels. Its tensors are [rows, channels], and its library is
  /// cuBLASLt (product.h).
  bool is_linear = false;

  HT_PORTABLE int64_t output_pixels() const { return int64_t{batch} * height.output * width.output; }
  HT_PORTABLE int64_t input_pixels() const { return int64_t{batch} * height.input * width.input; }
  /// The length of one filter.
  HT_PORTABLE int64_t filter_size() const { return int64_t{height.kernel} * width.kernel * (in_channels / groups); }

  int64_t input_count() const { return input_pixels() * in_channels; }
  int64_t output_count() const { return output_pixels() * out_channels; }
  int64_t weight_count() const { return filter_size() * out_channels; }
  double flops() const { return 2.0 * static_cast<double>(output_count()) * static_cast<double>(filter_size()); }
};

/// Each pass reads two of input, weight and output (or their gradients), in that order, and writes the third.
enum class ConvPass : std::uint8_t { Forward, DataGradient, WeightGradient };

std::string name_of(ConvPass pass);
using halftone::name_of;

/// Names a problem in the tuning cache and in errors.
std::string key_of(const ConvProblem& problem, ConvPass pass);

/// cuDNN's chosen execution plan. It lives as long as the process.
struct CudnnEngine;

struct ConvChoice {
  const CudnnEngine* engine = nullptr;  ///< Null if cuDNN has none within the workspace limit.
  int64_t workspace_bytes = 0;
};

/// The steps that cuDNN's precompiled engines can fuse into a forward pass. `addend` and `relu` require `bias`.
struct LibraryEpilogue {
  bool bias = false;
  bool addend = false;
  bool relu = false;
};

/// Autotunes among cuDNN's engines the first time that it meets a problem, and caches the winner.
ConvChoice choose_cudnn_engine(const ConvProblem& problem, ConvPass pass, const LibraryEpilogue& epilogue);

/// One pass by a library: Eigen on the CPU, cuDNN on the GPU.
struct LibraryConv {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  const CudnnEngine* engine = nullptr;
  Input first;
  Input second;
  Output result;
  void* workspace = nullptr;
  Input bias = {};  ///< This and the addend only for an engine with an epilogue.
  Input addend = {};

  void cpu() const;
  void gpu(GpuStream stream) const;
};

}  // namespace halftone::detail
