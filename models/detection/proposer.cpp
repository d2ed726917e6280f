#include "models/detection/proposer.h"

#include <halftone/layers/activation.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>

#include "models/detection/backbone.h"

namespace halftone::models::detection {
namespace {

using std::int64_t;

constexpr int64_t kRatios = 3;
constexpr double kSmallestAnchor = 32;

}  // namespace

class Proposer::Head : public Module {
 public:
  Head() {
    for (const Tensor& parameter : parameters()) {
      parameter.dim() > 1 ? init::normal_(parameter, 0, 0.01) : init::constant_(parameter, 0);
    }
  }

  /// Returns objectness logits [N, anchors] and box deltas [N, anchors, 4].
  std::pair<Tensor, Tensor> operator()(const Tensor& level) {
    const Scope scope(*this);
    const Tensor x = conv_(level);
    const Shape list{x.size(0), x.size(2) * x.size(3) * kRatios};
    const Tensor logits = logits_(x).permute({0, 2, 3, 1}).reshape(list);
    return {logits, deltas_(x).permute({0, 2, 3, 1}).reshape({list[0], list[1], 4})};
  }

 private:
  static Sequential shared_layers() {
    Sequential layers;
    layers.append(Sequential(Conv2d(kPyramidWidth, kPyramidWidth, 3, {.padding = 1}), ReLU()));
    return layers;
  }

  Sequential& conv_ = add("conv", shared_layers());
  Conv2d& logits_ = add("cls_logits", Conv2d(kPyramidWidth, kRatios, 1));
  Conv2d& deltas_ = add("bbox_pred", Conv2d(kPyramidWidth, 4 * kRatios, 1));
};

Proposer::Proposer() : head_(add("head", Head())) {}

ScoredAnchors Proposer::operator()(const std::vector<Tensor>& levels, const Tensor& images) {
  const Scope scope(*this);
  std::vector<Tensor> anchors;
  std::vector<Tensor> logits;
  std::vector<Tensor> deltas;
  Shape starts{0};
  for (const Tensor& level : levels) {
    const Size2d grid{level.size(2), level.size(3)};
    const Tensor own = grid_anchors(grid, {images.size(2) / grid.height, images.size(3) / grid.width},
                                    {kSmallestAnchor * (1 << anchors.size())}, {0.5, 1, 2}, images.device());
    anchors.push_back(own.expand({images.size(0), -1, -1}));
    std::tie(logits.emplace_back(), deltas.emplace_back()) = head_(level);
    starts.push_back(starts.back() + own.size(0));
  }
  return {cat(anchors, 1), cat(logits, 1), cat(deltas, 1), starts};
}

Proposals ScoredAnchors::best(int64_t count, const Tensor& sizes) const {
  const Tensor all_logits = logits.detach();
  std::vector<Tensor> by_level;
  for (std::size_t level = 0; level + 1 < level_starts.size(); ++level) {
    const Tensor own = top_scores(all_logits.slice(1, level_starts[level], level_starts[level + 1]), count);
    by_level.push_back(where(own < 0, own, own + level_starts[level]));
  }
  const Tensor positions = cat(by_level, 1);
  const Tensor scores = take_rows(all_logits, positions);
  const Tensor boxes =
      clip_boxes(decode_boxes(take_rows(deltas.detach(), positions), take_rows(anchors, positions)), sizes);
  // Padded positions gathered an empty anchor, so this also masks them out.
  const Tensor valid = has_sides(boxes, 1e-3);
  const Shape lists{scores.size(0), std::ssize(by_level), count};
  const Tensor kept =
      nms(boxes.reshape({lists[0], lists[1], count, 4}), scores.reshape(lists), 0.7, {.valid = valid.reshape(lists)});
  const Tensor chosen = top_scores(scores, count, kept.flatten(1));
  return {take_rows(boxes, chosen), chosen >= 0};
}

void ScoredAnchors::compare_with(const Objects& objects, int64_t count, bool is_random, DetectorLosses& losses) const {
  const Tensor matches = match_boxes(
      anchors, objects.boxes,
      {.foreground_iou = 0.7, .background_iou = 0.3, .keep_best = true, .valid_objects = objects.labels > 0});
  const Samples samples(matches, count, {.foreground_fraction = 0.5, .random = is_random});
  losses.objectness =
      binary_cross_entropy_with_logits(take_rows(logits, samples.positions), samples.is_object.to(DType::Float32),
                                       {.weight = samples.is_drawn.to(DType::Float32), .reduction = Reduction::Sum}) /
      samples.divisor;
  losses.proposal_boxes = samples.box_loss(take_rows(deltas, samples.positions), take_rows(anchors, samples.positions),
                                           objects.boxes, {1, 1, 1, 1});
}

}  // namespace halftone::models::detection
