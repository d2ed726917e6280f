#pragma once

#include <halftone/layers/init.h>

#include <cmath>

namespace halftone::detail {

/// PyTorch's start for the weights and biases of convolutions and linear layers.
inline Tensor default_init(Tensor tensor, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  init::uniform_(tensor, -bound, bound);
  return tensor;
}

}  // namespace halftone::detail
