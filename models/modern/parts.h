// What the networks of this folder share.
#pragma once

#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/attention.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>

#include "models/normal_init.h"

namespace halftone::models {

constexpr LayerNormOptions kLayerNormOptions{.eps = 1e-6};

inline Conv2d with_fan_out_init(Conv2d conv) {
  init::kaiming_normal_(conv.weight(), {.mode = init::Fan::Out});
  if (conv.bias().defined()) init::constant_(conv.bias(), 0);
  return conv;
}

inline Sequential conv_norm(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1,
                            std::int64_t groups = 1) {
  const Conv2dOptions options{.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false};
  return Sequential(with_fan_out_init(Conv2d(in, out, kernel, options)), BatchNorm2d(out));
}

template <class Activation>
Sequential conv_norm_act(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1,
                         std::int64_t groups = 1) {
  Sequential layers = conv_norm(in, out, kernel, stride, groups);
  layers.append(Activation());
  return layers;
}

/// [N, C, H, W] to [N, H, W, C].
inline Tensor channels_last(const Tensor& x) { return x.permute({0, 2, 3, 1}); }
inline Tensor channels_first(const Tensor& x) { return x.permute({0, 3, 1, 2}); }

}  // namespace halftone::models
