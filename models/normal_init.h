// The initialisation of transformers and of detectors' heads.
#pragma once

#include <halftone/core/module.h>
#include <halftone/layers/init.h>

namespace halftone::models {

/// Draws the weight of a linear layer or a convolution, and clears its bias.
inline void init_normal(const Module& layer, double deviation = 0.02) {
  for (const Tensor& parameter : layer.parameters())
    parameter.dim() > 1 ? init::normal_(parameter, 0, deviation) : init::constant_(parameter, 0);
}

template <class Layer>
Layer with_normal_init(Layer layer, double deviation = 0.02) {
  init_normal(layer, deviation);
  return layer;
}

}  // namespace halftone::models
