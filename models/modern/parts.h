// What the networks that work on tokens share.
#pragma once

#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>

#include <cmath>

namespace halftone::models {

constexpr LayerNormOptions kLayerNormOptions{.eps = 1e-6};

/// [N, C, H, W] to [N, H, W, C].
inline Tensor channels_last(const Tensor& x) { return x.permute({0, 2, 3, 1}); }
inline Tensor channels_first(const Tensor& x) { return x.permute({0, 3, 1, 2}); }

/// Takes and gives [N, heads, tokens, features].
inline Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  const Tensor scores = matmul(queries, keys.transpose(-2, -1)) / std::sqrt(queries.size(-1));
  return matmul(softmax(scores, -1), values);
}

}  // namespace halftone::models
