// Cutting regions out of feature maps and masks. See boxes.h for boxes and padding.
#pragma once

#include <halftone/core/tensor.h>
#include <halftone/layers/size2d.h>

namespace halftone {

struct RoiAlignOptions {
  double spatial_scale = 1;  ///< From the boxes' pixels to the map's; of a pyramid, to its first level's.
  /// Samples along each side of a bin. With 0, about one for each pixel.
  std::int64_t sampling_ratio = 0;
  bool aligned = false;  ///< Pixels' centres are at halves. Otherwise at whole numbers, and a box is one pixel or more.
  Tensor valid{};        ///< For each box. Padding gives zeros.
};

/// torchvision's roi_align. `boxes` are [K, 5], each starting with its image's number, or [N, K, 4]. The result is
/// [boxes, C, height, width] in the input's type. Boxes stay FP32 whatever that is, and get no gradient. The input's is
/// summed in FP32, always in the same order. A box that is not finite, or of no image, is an error.
Tensor roi_align(const Tensor& input, const Tensor& boxes, Size2d size, const RoiAlignOptions& options = {});

/// The same in one launch over up to 8 levels, each half as fine as the one before. As in torchvision's
/// MultiScaleRoIAlign, a box of 224 x 224 reads the level of scale 1/16, and one of twice the side reads the next.
Tensor pyramid_roi_align(const std::vector<Tensor>& levels, const Tensor& boxes, Size2d size,
                         const RoiAlignOptions& options = {});

/// From masks [N, G, H, W] that are not 0 inside, UInt8 [N, ceil(G / 8), H, W]: object g is bit g % 8 of plane g / 8.
Tensor pack_masks(const Tensor& masks);

/// The share of each bin that an object covers, as FP32 [N, K, height, width]: roi_align with its defaults, over the
/// packed masks of `objects` [N, K] in `boxes` [N, K, 4]. A negative object gives zeros.
Tensor crop_masks(const Tensor& packed, const Tensor& objects, const Tensor& boxes, Size2d size);

}  // namespace halftone
