// Tensor maps for TMA, which fills whatever lies outside a tensor with zeros. That provides the convolution's padding.
#pragma once

#include <cuda.h>

#include "core/kernels/elements.h"
#include "layers/conv/own/tiling.h"

namespace halftone::detail {

/// A box is one block of channels at consecutive positions, or half a block if it is narrow.
CUtensorMap map_pixels(const InputRows& pixels, const Gather& gather, const Boxes& boxes);

/// Of [filters, taps, channels]. A box is one block of filters by one block of channels, at one tap.
CUtensorMap map_weights(const void* data, int filters, int taps, int channels);

}  // namespace halftone::detail
