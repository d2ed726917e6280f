#include <halftone/core/runtime.h>
#include <halftone/layers/boxes.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/boxes/arguments.h"
#include "layers/boxes/geometry_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

template <class Numbers>
void require_positive(std::string_view op, std::string_view role, const Numbers& numbers) {
  for (const double number : numbers) {
    if (!(number > 0 && std::isfinite(number))) fail(op, "the {} must be positive, but one is {}", role, number);
  }
}

Tensor code_boxes(std::string_view op, bool decodes, const Tensor& given, const Tensor& references,
                  const BoxWeights& weights) {
  require_positive(op, "weights", weights);
  const Tensor own = as_boxes(op, decodes ? "steps" : "boxes", given);
  const Tensor others = as_boxes(op, "references", references);
  if (broadcast_shape(op, own.shape(), others.shape()) != own.shape()) {
    fail(op, "the references {} do not broadcast to {}", text_of(others.shape()), text_of(own.shape()));
  }
  Tensor results = new_contiguous(own.shape(), DType::Float32, own.device());
  Launch<CodeBoxes> launch(op, {.count = own.numel() / 4, .decodes = decodes});
  std::copy(weights.begin(), weights.end(), launch->weights);
  launch.read(launch->given, own);
  launch.read(launch->references, others.expand(own.shape()).contiguous());
  launch.write(launch->results, results);
  launch.run();
  return results;
}

}  // namespace

Tensor box_iou(const Tensor& a, const Tensor& b) {
  if (is_tracing()) return traced("box_iou", {a, b}, [&] { return box_iou(a, b); });
  constexpr std::string_view kName = "box_iou";
  const Tensor first = as_boxes(kName, "first boxes", a);
  const Tensor second = as_boxes(kName, "second boxes", b);
  if (a.dim() != 2 || b.dim() != 2) {
    fail(kName, "the boxes must be [A, 4] and [B, 4], but are {} and {}", text_of(a.shape()), text_of(b.shape()));
  }
  Tensor overlaps = new_contiguous({a.size(0), b.size(0)}, DType::Float32, a.device());
  Launch<OverlapTable> launch(kName, {.count = overlaps.numel(), .columns = b.size(0)});
  launch.read(launch->first, first);
  launch.read(launch->second, second);
  launch.write(launch->overlaps, overlaps);
  launch.run();
  return overlaps;
}

Tensor grid_anchors(Size2d grid, Size2d stride, const std::vector<double>& sizes, const std::vector<double>& ratios,
                    std::optional<Device> device) {
  if (is_tracing())
    return traced("grid_anchors", {grid, stride, sizes, ratios},
                  [&] { return grid_anchors(grid, stride, sizes, ratios, device); });
  constexpr std::string_view kName = "grid_anchors";
  constexpr int64_t kLargestGrid = 1 << 22;
  require_positive(kName, "sizes", sizes);
  require_positive(kName, "ratios", ratios);
  if (lesser(grid.height, grid.width) < 0 || greater(grid.height, grid.width) > kLargestGrid ||
      lesser(stride.height, stride.width) < 1) {
    fail(kName, "the grid [{}, {}] must be from 0 to 2^22, and the stride [{}, {}] positive", grid.height, grid.width,
         stride.height, stride.width);
  }
  if (sizes.empty() || ratios.empty() || sizes.size() * ratios.size() > GridAnchors::kMostInCell) {
    fail(kName, "{} sizes and {} ratios do not make 1 to {} anchors", sizes.size(), ratios.size(),
         GridAnchors::kMostInCell);
  }
  Launch<GridAnchors> launch(kName);
  for (const double ratio : ratios) {
    const float stretch = std::sqrt(static_cast<float>(ratio));
    for (const double size : sizes) {
      launch->half_widths[launch->in_cell] = std::nearbyint(1 / stretch * static_cast<float>(size) / 2);
      launch->half_heights[launch->in_cell++] = std::nearbyint(stretch * static_cast<float>(size) / 2);
    }
  }
  launch->count = grid.height * grid.width * launch->in_cell;
  launch->columns = grid.width;
  launch->stride_x = static_cast<float>(stride.width);
  launch->stride_y = static_cast<float>(stride.height);
  Tensor anchors = new_contiguous({launch->count, 4}, DType::Float32, device ? *device : default_device());
  launch.write(launch->anchors, anchors);
  launch.run();
  return anchors;
}

Tensor encode_boxes(const Tensor& boxes, const Tensor& references, const BoxWeights& weights) {
  return code_boxes("encode_boxes", false, boxes, references, weights);
}

Tensor decode_boxes(const Tensor& steps, const Tensor& references, const BoxWeights& weights) {
  if (is_tracing())
    return traced("decode_boxes", {steps, references, std::vector(weights.begin(), weights.end())},
                  [&] { return decode_boxes(steps, references, weights); });
  return code_boxes("decode_boxes", true, steps, references, weights);
}

Tensor clip_boxes(const Tensor& boxes, const Tensor& sizes) {
  if (is_tracing()) return traced("clip_boxes", {boxes, sizes}, [&] { return clip_boxes(boxes, sizes); });
  constexpr std::string_view kName = "clip_boxes";
  const Tensor own = as_boxes(kName, "boxes", boxes);
  require_defined(kName, "sizes", sizes);
  if (own.dim() < 2 || sizes.shape() != Shape{own.size(0), 2}) {
    fail(kName, "boxes {} and sizes {} must be [N, ..., 4] and [N, 2]", text_of(own.shape()), text_of(sizes.shape()));
  }
  Tensor clipped = new_contiguous(own.shape(), DType::Float32, own.device());
  Launch<ClipBoxes> launch(kName);
  launch->count = own.numel() / 4;
  launch->per_image = launch->count / greater<int64_t>(own.size(0), 1);
  launch.read(launch->sizes, sizes.detach().contiguous());
  launch.read(launch->boxes, own);
  launch.write(launch->clipped, clipped);
  launch.run();
  return clipped;
}

}  // namespace halftone
