// What the host decides about one augmented image, and the kernels of AugmentOptions then carry out.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// A ResizeAxis whose inputs start at 0. Output i is centred at start + (i + 0.5) * step.
struct AxisView {
  float start = 0;
  float step = 1;
  int inputs = 0;
};

/// Where the pixels that a crop needs are, and how they are sampled. The axes are those of the stored image.
struct PhotoView {
  int64_t offset = 0;    ///< Of the first of those pixels.
  int64_t pitch = 0;     ///< In bytes, from a row to the next.
  int channels = 0;      ///< The batch's, or 1 for a grey image in a batch of colour ones.
  int is_on_device = 0;  ///< The offset is into the images that the GPU decoded, and not into the uploaded bytes.
  AxisView rows{};
  AxisView columns{};
  // As in Orientation. They apply to the result.
  int mirror_x = 0;
  int mirror_y = 0;
  int transpose = 0;
};

enum class EditKind : std::uint8_t {
  None,
  Affine,
  Brightness,
  Contrast,
  Saturation,
  Hue,
  Sharpness,
  Posterize,
  Solarize,
  AutoContrast,
  Equalize,
};

/// One of torchvision's functions on 8-bit images.
struct Edit {
  EditKind kind = EditKind::None;
  /// The function's argument: a factor, a share of the circle of hues, a number of bits or a threshold.
  float amount = 0;
  /// For Affine, a 2x3 matrix from a result's (x, y, 1) to its source, where pixel i covers [i, i + 1).
  float matrix[6] = {};
};

/// Of pixels. The ends are excluded.
struct PixelBox {
  int top = 0;
  int left = 0;
  int bottom = 0;
  int right = 0;

  HT_PORTABLE bool contains(int64_t y, int64_t x) const { return y >= top && y < bottom && x >= left && x < right; }
};

struct PhotoRecord {
  static constexpr int kMostPolicyEdits = 4;
  static constexpr int kMostEdits = 4 + kMostPolicyEdits;  ///< ColorJitter has four.

  PhotoView view{};
  Edit edits[kMostEdits] = {};
  PixelBox erased{};
};

/// A batch's records. Each may be followed by its sample's targets.
struct PhotoRecords {
  int64_t pitch = 0;
  const std::uint8_t* bytes = nullptr;

  HT_PORTABLE const PhotoRecord& operator[](int64_t image) const {
    return *reinterpret_cast<const PhotoRecord*>(bytes + image * pitch);
  }
};

/// The size of a batch's images, which are dense and in H, W, C order.
struct BatchSize {
  int channels = 0;
  int height = 0;
  int width = 0;

  HT_PORTABLE int64_t pixels() const { return int64_t{height} * width; }
};

}  // namespace halftone::detail
