// Directions of vectors, and the cosines between them. Lengths are Euclidean, and neither overflow nor vanish in any
// type. A vector shorter than eps is divided by eps instead, so one of zeros gives 0, and its gradient is multiplied by
// 1 / eps. Where the input or its model is FP16 and that cannot hold 1 / eps, a vector of zeros gets no gradient.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone {

struct NormalizeOptions {
  std::int64_t dim = 1;
  double eps = 1e-12;
};

/// Divides each vector along `dim` by its length, and returns the input's type.
Tensor normalize(const Tensor& input, const NormalizeOptions& options = {});

struct CosineOptions {
  std::int64_t dim = 1;  ///< Of the shape that the inputs broadcast to. The result lacks it.
  double eps = 1e-8;
};

/// Returns FP32, as sums do.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineOptions& options = {});

}  // namespace halftone
