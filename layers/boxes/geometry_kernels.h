// Kernels whose element is one box, or one pair.
#pragma once

#include "core/kernels/elements.h"
#include "layers/boxes/box.h"

namespace halftone::detail {

struct OverlapTable {
  int64_t count = 0;
  int64_t columns = 0;
  const Box* first = nullptr;
  const Box* second = nullptr;
  float* overlaps = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    overlaps[index] = overlap(first[index / columns], second[index % columns]);
  }
};

struct GridAnchors {
  static constexpr int kMostInCell = 32;

  int64_t count = 0;
  int64_t columns = 0;
  int in_cell = 0;
  float stride_x = 0;
  float stride_y = 0;
  float half_widths[kMostInCell] = {};
  float half_heights[kMostInCell] = {};
  Box* anchors = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t cell = index / in_cell;
    const int64_t row = cell / columns;
    const int64_t kind = index % in_cell;
    const float x = static_cast<float>(cell % columns) * stride_x;
    const float y = static_cast<float>(row) * stride_y;
    anchors[index] = {x - half_widths[kind], y - half_heights[kind], x + half_widths[kind], y + half_heights[kind]};
  }
};

/// Encodes boxes as regression deltas ("steps") from references, or decodes them. A Box holds the dx, dy, dw and dh.
struct CodeBoxes {
  int64_t count = 0;
  bool decodes = false;
  float weights[4] = {};
  const Box* given = nullptr;
  const Box* references = nullptr;
  Box* results = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    results[index] = decodes ? decode(given[index], references[index]) : encode(given[index], references[index]);
  }

 private:
  HT_PORTABLE static float centre(float start, float side) { return start + 0.5F * side; }

  HT_PORTABLE Box encode(const Box& box, const Box& from) const {
    if (!box.has_area() || !from.has_area()) return {};
    return {weights[0] * (centre(box.x0, box.width()) - centre(from.x0, from.width())) / from.width(),
            weights[1] * (centre(box.y0, box.height()) - centre(from.y0, from.height())) / from.height(),
            weights[2] * logf(box.width() / from.width()), weights[3] * logf(box.height() / from.height())};
  }

  HT_PORTABLE Box decode(const Box& steps, const Box& from) const {
    constexpr float kLargestGrowth = 4.135166557F;  // log(1000 / 16)
    const float x = steps.x0 / weights[0] * from.width() + centre(from.x0, from.width());
    const float y = steps.y0 / weights[1] * from.height() + centre(from.y0, from.height());
    const float half_width = 0.5F * expf(lesser(steps.x1 / weights[2], kLargestGrowth)) * from.width();
    const float half_height = 0.5F * expf(lesser(steps.y1 / weights[3], kLargestGrowth)) * from.height();
    return {x - half_width, y - half_height, x + half_width, y + half_height};
  }
};

/// NaN stays NaN.
struct ClipBoxes {
  int64_t count = 0;
  int64_t per_image = 0;
  Input sizes;
  const Box* boxes = nullptr;
  Box* clipped = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const float height = sizes.get(index / per_image * 2);
    const float width = sizes.get(index / per_image * 2 + 1);
    const auto within = [](float value, float end) { return lesser(greater(value, 0.0F), end); };
    const Box box = boxes[index];
    clipped[index] = {within(box.x0, width), within(box.y0, height), within(box.x1, width), within(box.y1, height)};
  }
};

}  // namespace halftone::detail
