// Reading an image at given points, as a spatial transformer does. Points are (x, y), with -1 and 1 at the edges.
#pragma once

#include <halftone/layers/resize.h>

namespace halftone {

enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::Bilinear;  ///< Both nearest modes take the nearest pixel's centre.
  GridPadding padding = GridPadding::Zeros;
  bool align_corners = false;  ///< -1 and 1 are the centres of the corner pixels, and not their outer edges.
};

/// input [N, C, H, W] and grid [N, h, w, 2] give [N, C, h, w], in the input's type. Coordinates are computed in FP32.
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});

/// theta [N, 2, 3] and an image's shape [N, C, H, W] give the FP32 grid [N, H, W, 2] of that affine map.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace halftone
