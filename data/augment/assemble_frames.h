// The loader's kernel for images with masks. It computes in integers, so every device gives the same bits.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// Where a frame (a decoded sample's bytes) is stored, and the augmentation that it gets in one epoch.
struct FrameView {
  static constexpr int kUnit = 256;  ///< A colour factor of 1.

  int64_t offset = 0;  ///< Of the image's first byte in the buffer of frames.
  int height = 0;
  int width = 0;
  int scaled_height = 0;
  int scaled_width = 0;
  // The crop's corner, in the scaled and mirrored frame.
  int top = 0;
  int left = 0;
  int mirrored = 0;
  int brightness = kUnit;
  int contrast = kUnit;
  int saturation = kUnit;
  int objects = 0;  ///< How many, in a detection sample.
};

/// Scales, mirrors, crops, recolours and normalises a batch, and its masks to match. One call makes one pixel.
struct AssembleFrames {
  static constexpr int kLevels = 256;
  static constexpr std::uint8_t kPaddingLabel = 255;
  /// The fixed-point precision of a bilinear weight. A byte times two such weights fits an int.
  static constexpr int kFractionBits = 11;
  static constexpr int kWhole = 1 << kFractionBits;

  int64_t count = 0;
  int channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  const FrameView* views = nullptr;  ///< For each image of the batch.
  const std::uint8_t* frames = nullptr;
  const float* levels = nullptr;   ///< [channels, kLevels]: the normalised value of each byte.
  float* images = nullptr;         ///< N, H, W, C.
  std::uint8_t* labels = nullptr;  ///< Null for frames without a mask.

  /// The source pixels that one output pixel is interpolated from, along one axis.
  struct Taps {
    int64_t low;
    int64_t high;
    int high_weight;
    int64_t nearest;
  };

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / (height * width);
    const int64_t pixel = index - image * height * width;
    const FrameView view = views[image];
    const int64_t y = pixel / width + view.top;
    const int64_t x = pixel % width + view.left;
    float* target = images + index * channels;
    if (y >= view.scaled_height || x >= view.scaled_width) {
      for (int c = 0; c < channels; ++c) target[c] = 0;
      if (labels != nullptr) labels[index] = kPaddingLabel;
      return;
    }

    const Taps rows = taps(y, view.height, view.scaled_height);
    const Taps columns = taps(view.mirrored != 0 ? view.scaled_width - 1 - x : x, view.width, view.scaled_width);
    const std::uint8_t* frame = frames + view.offset;
    if (labels != nullptr) {
      labels[index] = frame[int64_t{view.height} * view.width * channels + rows.nearest * view.width + columns.nearest];
    }
    if (channels != 3) {
      for (int c = 0; c < channels; ++c) target[c] = levels[c * kLevels + toned(frame + c, view, rows, columns)];
      return;
    }
    int rgb[3];
    HT_UNROLL
    for (int c = 0; c < 3; ++c) rgb[c] = toned(frame + c, view, rows, columns);
    // Luma, by ITU-R BT.601.
    const int grey = (77 * rgb[0] + 150 * rgb[1] + 29 * rgb[2] + 128) >> 8;
    HT_UNROLL
    for (int c = 0; c < 3; ++c) target[c] = levels[c * kLevels + stretched(rgb[c], grey, view.saturation)];
  }

  /// Uses half-pixel centres, as PyTorch does with align_corners=False.
  HT_PORTABLE static Taps taps(int64_t position, int stored, int scaled) {
    const int64_t centre = (2 * position + 1) * stored * (kWhole / 2) / scaled;
    const int64_t from_first = greater<int64_t>(centre - kWhole / 2, 0);
    const int64_t low = from_first >> kFractionBits;
    return {low, lesser<int64_t>(low + 1, stored - 1), static_cast<int>(from_first % kWhole), centre >> kFractionBits};
  }

  /// One channel's byte, after scaling, brightness and contrast.
  HT_PORTABLE int toned(const std::uint8_t* plane, const FrameView& view, const Taps& rows, const Taps& columns) const {
    const int upper = along_row(plane + rows.low * view.width * channels, columns);
    const int lower = along_row(plane + rows.high * view.width * channels, columns);
    const int blended =
        (upper * (kWhole - rows.high_weight) + lower * rows.high_weight + kWhole * kWhole / 2) >> (2 * kFractionBits);
    return stretched(stretched(blended, 0, view.brightness), kLevels / 2, view.contrast);
  }

  HT_PORTABLE int along_row(const std::uint8_t* row, const Taps& columns) const {
    return row[columns.low * channels] * (kWhole - columns.high_weight) +
           row[columns.high * channels] * columns.high_weight;
  }

  /// Multiplies a byte's distance from `centre`.
  HT_PORTABLE static int stretched(int value, int centre, int factor) {
    const int scaled = centre * FrameView::kUnit + (value - centre) * factor + FrameView::kUnit / 2;
    return lesser(greater(scaled, 0) / FrameView::kUnit, kLevels - 1);
  }
};

}  // namespace halftone::detail
