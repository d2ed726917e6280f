// Kernels on packed masks: [images, planes, height, width] bytes, with a bit for each of a plane's eight objects.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/fault.h"
#include "layers/roi/sampling.h"

namespace halftone::detail {

constexpr int kMasksPerPlane = 8;

struct MaskPlanes {
  int64_t count = 0;
  int64_t objects = 0;
  int64_t planes = 0;
  int64_t pixels = 0;

  /// Where a packed pixel's first mask has it, and how many masks its plane has.
  struct Masks {
    int64_t start;
    int64_t present;
  };
  HT_PORTABLE Masks masks_at(int64_t index) const {
    const int64_t plane = index / pixels;
    const int64_t first = plane % planes * kMasksPerPlane;
    return {(plane / planes * objects + first) * pixels + (index - plane * pixels),
            lesser<int64_t>(kMasksPerPlane, objects - first)};
  }
};

struct PackMasks : MaskPlanes {
  Input masks;
  std::uint8_t* packed = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto [start, present] = masks_at(index);
    unsigned bits = 0;
    for (int i = 0; i < present; ++i) bits |= masks.get(start + i * pixels) != 0 ? 1U << i : 0;
    packed[index] = static_cast<std::uint8_t>(bits);
  }
};

/// The same for masks of bytes, eight pixels at a time. `pixels` counts those words.
struct PackMaskWords : MaskPlanes {
  const std::uint64_t* masks = nullptr;
  std::uint64_t* packed = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    constexpr std::uint64_t kLowBits = 0x7F7F7F7F7F7F7F7F;
    const auto [start, present] = masks_at(index);
    std::uint64_t bits = 0;
    HT_UNROLL
    for (int i = 0; i < kMasksPerPlane; ++i) {
      const std::uint64_t word = i < present ? masks[start + i * pixels] : 0;
      // The sum carries into the top bit of each byte that has a lower one.
      bits |= ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) >> (7 - i);
    }
    packed[index] = bits;
  }
};

struct CropMasks {
  int64_t count = 0;
  int64_t per_image = 0;
  int64_t planes = 0;
  int height = 0;
  int width = 0;
  int bins_down = 0;
  int bins_across = 0;
  const std::uint8_t* packed = nullptr;
  const int64_t* objects = nullptr;
  const Box* boxes = nullptr;
  float* crops = nullptr;
  Fault fault{};

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t which = index / (bins_down * bins_across);
    const auto bin = static_cast<int>(index - which * bins_down * bins_across);
    const int64_t object = objects[which];
    const Box box = boxes[which];
    crops[index] = 0;
    if (object >= planes * kMasksPerPlane) return fault.raise(object, planes * kMasksPerPlane);
    if (object < 0 || !box.has_finite_sides()) return;
    const std::uint8_t* plane = packed + (which / per_image * planes + object / kMasksPerPlane) * height * width;
    const Roi roi{0, 0, {box.y0, box.y1, bins_down, height, 0, false}, {box.x0, box.x1, bins_across, width, 0, false}};
    const unsigned bit = 1U << object % kMasksPerPlane;
    float sum = 0;
    roi.visit_bin(bin / bins_across, bin % bins_across, [&](int row, int column, float weight) {
      sum += (plane[int64_t{row} * width + column] & bit) != 0 ? weight : 0;
    });
    crops[index] = sum * roi.share();
  }
};

}  // namespace halftone::detail
