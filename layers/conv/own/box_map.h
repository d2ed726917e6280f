// A tensor map for TMA's tiled mode, which the depthwise kernels use. tensor_map.cpp makes it.
#pragma once

#include <cuda.h>

#include <array>

#include "core/kernels/elements.h"

namespace halftone::detail {

/// Of channels, columns, rows and images.
using MapSizes = std::array<int, 4>;

/// A box is `cells` of a channels-last tensor that lie `steps` apart. Its 16, 32 or 64 channels are one swizzled row.
CUtensorMap map_boxes(const InputRows& pixels, const MapSizes& extents, const MapSizes& cells, const MapSizes& steps);

}  // namespace halftone::detail
