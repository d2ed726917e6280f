#include "cli/bench/detection_workloads.h"

#include <halftone/core/ops.h>
#include <halftone/layers/resize.h>
#include <halftone/layers/roi_align.h>

#include "train/tasks/task.h"

namespace halftone::train {
namespace {

using std::int64_t;

constexpr int64_t kWorkloadClasses = 9;
constexpr int64_t kWorkloadObjects = 16;
constexpr int64_t kFrameHeight = 1024;
constexpr int64_t kFrameWidth = 2048;
constexpr int64_t kHeight = 666;
constexpr int64_t kWidth = 1333;
/// Pads to 672 x 1344, the next multiples of 32.
Tensor padded(const Tensor& scaled) { return pad(scaled, {0, 11, 0, 6}); }

Tensor masks_of(const Tensor& boxes) {
  const auto is_between = [&](int64_t side, int64_t axis) {
    const Tensor places = arange(side);
    return logical_and(places >= boxes.slice(2, axis, axis + 1), places < boxes.slice(2, axis + 2, axis + 3));
  };
  return logical_and(is_between(kFrameHeight, 1).unsqueeze(3), is_between(kFrameWidth, 0).unsqueeze(2));
}

/// Nearest-neighbour resizing along one dimension.
Tensor shrunk(const Tensor& masks, int64_t dim, int64_t side) {
  Shape line(masks.dim(), 1);
  Shape shape = masks.shape();
  line[dim] = shape[dim] = side;
  return gather(masks, dim, (arange(side) * masks.size(dim) / side).to(DType::Int64).reshape(line).expand(shape));
}

}  // namespace

const std::vector<std::pair<std::string, int64_t>>& DetectorWorkload::named() {
  static const std::vector<std::pair<std::string, int64_t>> all{{"faster_rcnn", 1}, {"mask_rcnn", 2}};
  return all;
}

DetectorWorkload::DetectorWorkload(const std::string& name, const Execution& execution, int64_t frames)
    : model(recipe_for(name).build_detector({.classes = kWorkloadClasses})),
      optimizer(model->parameters(), {.lr = 1e-4}),
      amp(*model, optimizer, execution.level, {.half = execution.half, .initial_scale = 256}),
      mean_(tensor(imagenet_normalization().mean).reshape({3, 1, 1})),
      deviation_(tensor(imagenet_normalization().std).reshape({3, 1, 1})),
      sizes_(tensor({kHeight, kWidth}).to(DType::Float32).expand({frames, 2}).contiguous()),
      box_scales_(tensor({kWidth, kHeight, kWidth, kHeight}) /
                  tensor({kFrameWidth, kFrameHeight, kFrameWidth, kFrameHeight})) {
  execution.sharing.apply_to(*model);
  const Tensor corners = rand({frames, kWorkloadObjects, 2}) * tensor({1700.0, 700.0});
  const Tensor boxes = cat({corners, corners + 32 + 268 * rand(corners.shape())}, 2);
  inputs_ = {rand({frames, 3, kFrameHeight, kFrameWidth}), boxes,
             randint(1, kWorkloadClasses, {frames, kWorkloadObjects})};
  if (recipe_for(name).detector.value_or(Detecting()).masks) inputs_.push_back(masks_of(boxes));
}

Tensor DetectorWorkload::step() {
  // As in the PyTorch baseline, the step reads its inputs in place. Arguments of a captured step are copied.
  return plans.run({}, [this](const std::vector<Tensor>& /*none*/) { return std::vector{train()}; }).front();
}

Tensor DetectorWorkload::train() {
  const Tensor scaled = interpolate(inputs_[0], {kHeight, kWidth}, {.mode = Interpolation::Bilinear});
  models::Objects objects{inputs_[1] * box_scales_, inputs_[2]};
  if (inputs_.size() > 3) objects.masks = padded(shrunk(shrunk(pack_masks(inputs_[3]), 2, kHeight), 3, kWidth));
  Tensor loss = amp.backward(model->losses(padded((scaled - mean_) / deviation_), sizes_, objects).total());
  amp.step();
  return loss;
}

RoiAlignWorkload::RoiAlignWorkload(const Execution& execution, int64_t images)
    : step([this] {
        pyramid_roi_align(levels, boxes, 7, {.spatial_scale = 0.25, .sampling_ratio = 2}).backward(output_grad);
        for (const Tensor& level : levels) level.clear_grad();
      }) {
  constexpr int64_t kBoxes = 512;
  const DType dtype = execution.level == Level::O0 ? DType::Float32 : execution.half;
  const auto random_maps = [&](int64_t count, int64_t height, int64_t width) {
    return randn({count, height, width, 256}, {.dtype = dtype}).permute({0, 3, 1, 2});
  };
  for (const int64_t stride : {4, 8, 16, 32}) {
    levels.push_back(random_maps(images, 800 / stride, 1344 / stride));
    levels.back().set_requires_grad(true);
  }
  const Tensor extents = 16 * pow(2, 5 * rand({images, kBoxes, 1})) * (0.7 + 0.6 * rand({images, kBoxes, 2}));
  const Tensor corners = rand(extents.shape()) * (tensor({1344.0, 800.0}) - extents);
  boxes = cat({corners, corners + extents}, 2);
  output_grad = random_maps(images * kBoxes, 7, 7) / 16;
}

}  // namespace halftone::train
