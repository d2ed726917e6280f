// What the networks that work on tokens share.
#pragma once

#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/attention.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>

namespace halftone::models {

constexpr LayerNormOptions kLayerNormOptions{.eps = 1e-6};

/// [N, C, H, W] to [N, H, W, C].
inline Tensor channels_last(const Tensor& x) { return x.permute({0, 2, 3, 1}); }
inline Tensor channels_first(const Tensor& x) { return x.permute({0, 3, 1, 2}); }

}  // namespace halftone::models
