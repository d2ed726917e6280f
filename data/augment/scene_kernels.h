// SceneLoader's kernels for boxes and masks; AssembleFrames makes its images. A frame holds an array of FrameObject,
// the image (at FrameView::offset), and a byte plane for every eight objects, with one mask in each bit.
#pragma once

#include "data/augment/assemble_frames.h"

namespace halftone::detail {

constexpr int kObjectsPerPlane = 8;

struct FrameObject {
  float x0, y0, x1, y1;
  int label;
};

/// Scales, mirrors and crops the boxes. One call fills one slot of an image's padded list. An object outside the crop
/// becomes padding in its slot, since its mask has the bit of that slot.
struct AssembleObjects {
  /// The least side of a box, so that rounding cannot leave a thin one without an area.
  static constexpr float kThinnest = 1.0F / 64;

  int64_t count = 0;
  int64_t capacity = 0;
  // Of the batch's images.
  int height = 0;
  int width = 0;
  const FrameView* views = nullptr;
  const std::uint8_t* frames = nullptr;
  float* sizes = nullptr;
  float* boxes = nullptr;
  int64_t* labels = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / capacity;
    const int64_t place = index - image * capacity;
    const FrameView view = views[image];
    const auto shown_height = static_cast<float>(lesser(view.scaled_height - view.top, height));
    const auto shown_width = static_cast<float>(lesser(view.scaled_width - view.left, width));
    if (place < 2) sizes[2 * image + place] = place == 0 ? shown_height : shown_width;
    float* box = boxes + 4 * index;
    box[0] = box[1] = box[2] = box[3] = 0;
    labels[index] = 0;
    if (place >= view.objects) return;

    const FrameObject object = (reinterpret_cast<const FrameObject*>(frames + view.offset) - view.objects)[place];
    const auto stored_width = static_cast<float>(view.width);
    const float across = static_cast<float>(view.scaled_width) / stored_width;
    const float down = static_cast<float>(view.scaled_height) / static_cast<float>(view.height);
    float x0 = across * (view.mirrored != 0 ? stored_width - object.x1 : object.x0);
    float x1 = across * (view.mirrored != 0 ? stored_width - object.x0 : object.x1);
    float y0 = down * object.y0;
    float y1 = down * object.y1;
    if (view.scaled_width > width && !cropped(x0, x1, view.left, shown_width)) return;
    if (view.scaled_height > height && !cropped(y0, y1, view.top, shown_height)) return;
    box[0] = x0;
    box[1] = y0;
    box[2] = greater(x1, x0 + kThinnest);
    box[3] = greater(y1, y0 + kThinnest);
    labels[index] = object.label;
  }

  /// Whether anything is left of the interval.
  HT_PORTABLE static bool cropped(float& low, float& high, int start, float length) {
    low = greater(low - static_cast<float>(start), 0.0F);
    high = lesser(high - static_cast<float>(start), length);
    return low < high;
  }
};

/// Resizes the mask planes by nearest neighbour. One call makes one output pixel in all planes.
struct AssembleObjectMasks {
  int64_t count = 0;
  int channels = 0;
  int planes = 0;
  int64_t height = 0;
  int64_t width = 0;
  const FrameView* views = nullptr;
  const std::uint8_t* frames = nullptr;
  std::uint8_t* masks = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / (height * width);
    const int64_t pixel = index - image * height * width;
    const FrameView view = views[image];
    const int64_t y = pixel / width + view.top;
    const int64_t x = pixel % width + view.left;
    std::uint8_t* target = masks + image * planes * height * width + pixel;
    int plane = 0;
    if (y < view.scaled_height && x < view.scaled_width) {
      const int64_t row = AssembleFrames::taps(y, view.height, view.scaled_height).nearest;
      const int64_t column =
          AssembleFrames::taps(view.mirrored != 0 ? view.scaled_width - 1 - x : x, view.width, view.scaled_width)
              .nearest;
      const int64_t stored = int64_t{view.height} * view.width;
      const std::uint8_t* source = frames + view.offset + stored * channels + row * view.width + column;
      for (; plane * kObjectsPerPlane < view.objects; ++plane) target[plane * height * width] = source[plane * stored];
    }
    for (; plane < planes; ++plane) target[plane * height * width] = 0;
  }
};

}  // namespace halftone::detail
