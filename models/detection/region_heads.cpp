#include "models/detection/region_heads.h"

#include <halftone/layers/activation.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/roi_align.h>

#include "models/detection/backbone.h"

namespace halftone::models::detection {
namespace {

using std::int64_t;

constexpr int64_t kMaskBins = 14;
constexpr int64_t kMaskSide = 2 * kMaskBins;

/// Selects from `by_class` [N, K, classes, ...] the entries of the `labels` [N, K].
Tensor of_class(const Tensor& by_class, const Tensor& labels) {
  Shape shape = by_class.shape();
  shape.erase(shape.begin() + 2);
  return take_rows(by_class.flatten(0, 1), labels.reshape({labels.numel(), 1})).reshape(shape);
}

struct MaskPredictor : Module {
  explicit MaskPredictor(int64_t classes) : logits(add("mask_fcn_logits", Conv2d(kPyramidWidth, classes, 1))) {
    for (const Tensor& weight : {enlarge.weight(), logits.weight()})
      init::kaiming_normal_(weight, {.mode = init::Fan::Out});
  }

  Tensor forward(const Tensor& x) override { return logits(relu(enlarge(x))); }

  ConvTranspose2d& enlarge = add("conv5_mask", ConvTranspose2d(kPyramidWidth, kPyramidWidth, 2, {.stride = 2}));
  Conv2d& logits;
};

Tensor labels_of(const Samples& samples, const Objects& objects) {
  return take_rows(objects.labels, samples.matches).to(DType::Int64);
}

}  // namespace

RegionHeads::RegionHeads(Heads heads, const DetectorOptions& options) : options_(options) {
  if (heads.cascade) {
    auto& box_heads = add("box_head", ModuleList<>());
    auto& predictors = add("box_predictor", ModuleList<>());
    for (const auto& [iou, scale] : {std::pair{0.5, 5.0}, {0.6, 10.0}, {0.7, 15.0}}) {
      stages_.push_back({box_heads.append(make_box_head(heads.group_norm)),
                         predictors.append(BoxPredictor(options.classes, 1)),
                         iou,
                         {2 * scale, 2 * scale, scale, scale}});
    }
  } else {
    stages_.push_back({add("box_head", make_box_head(heads.group_norm)),
                       add("box_predictor", BoxPredictor(options.classes, options.classes)),
                       0.5,
                       {10, 10, 5, 5}});
  }
  if (!heads.masks) return;
  mask_head_ = &add("mask_head", four_convolutions(heads.group_norm));
  mask_predictor_ = &add("mask_predictor", MaskPredictor(options.classes));
}

Tensor RegionHeads::mask_logits(const std::vector<Tensor>& levels, const Tensor& boxes, const Tensor& labels) {
  const Tensor logits = (*mask_predictor_)((*mask_head_)(pool(levels, {boxes, labels > 0}, kMaskBins)));
  return of_class(logits.reshape({labels.size(0), labels.size(1), options_.classes, kMaskSide, kMaskSide}), labels);
}

void RegionHeads::compare_boxes(const std::vector<Tensor>& levels, Tensor boxes, Samples samples, Tensor labels,
                                const Tensor& sizes, const Objects& objects, DetectorLosses& losses) const {
  for (const BoxStage& stage : stages_) {
    const bool is_first = &stage == &stages_.front();
    if (!is_first) {
      // A later stage matches all the refined boxes again, more strictly, and samples nothing.
      samples = Samples(match_boxes(boxes, objects.boxes,
                                    {.foreground_iou = stage.foreground_iou,
                                     .background_iou = stage.foreground_iou,
                                     .valid_candidates = logical_and(samples.is_drawn, has_sides(boxes, 1e-3)),
                                     .valid_objects = objects.labels > 0}));
      labels = labels_of(samples, objects);
    }
    const auto [logits, deltas] =
        stage.classify(levels, {boxes, samples.is_drawn}, 1.0 / static_cast<double>(stages_.size()));
    const Tensor of_classes =
        cross_entropy(logits.flatten(0, 1), where(samples.is_drawn, labels, -1).flatten(), {.ignore_index = -1});
    const Tensor own_deltas = deltas.size(2) == 1 ? deltas.squeeze(2) : of_class(deltas, labels);
    const Tensor of_boxes = samples.box_loss(own_deltas, boxes, objects.boxes, stage.weights);
    losses.classes = is_first ? of_classes : losses.classes + of_classes;
    losses.boxes = is_first ? of_boxes : losses.boxes + of_boxes;
    if (&stage != &stages_.back()) boxes = stage.refined(boxes, deltas, sizes);
  }
}

void RegionHeads::compare_with(const std::vector<Tensor>& levels, const Proposals& proposals, const Tensor& sizes,
                               const Objects& objects, DetectorLosses& losses) {
  const Scope scope(*this);
  if (mask_head_ != nullptr && !objects.masks.defined()) throw Error("losses: this model needs the objects' masks");
  const Tensor is_real = objects.labels > 0;
  const Tensor candidates = cat({proposals.boxes, objects.boxes}, 1);
  const Tensor matches = match_boxes(
      candidates, objects.boxes, {.valid_candidates = cat({proposals.valid, is_real}, 1), .valid_objects = is_real});
  const Samples samples(matches, options_.box_samples,
                        {.foreground_fraction = 0.25, .random = options_.random_samples && is_training()});
  const Tensor boxes = take_rows(candidates, samples.positions);
  const Tensor labels = labels_of(samples, objects);
  compare_boxes(levels, boxes, samples, labels, sizes, objects, losses);
  if (mask_head_ == nullptr) return;

  const auto objects_of = [most = options_.box_samples / 4](const Tensor& all) { return all.slice(1, 0, most); };
  const Tensor wanted = crop_masks(objects.masks, objects_of(samples.matches), objects_of(boxes), kMaskSide);
  const Tensor weight = objects_of(samples.is_object).to(DType::Float32).unsqueeze(2).unsqueeze(3);
  losses.masks = binary_cross_entropy_with_logits(mask_logits(levels, objects_of(boxes), objects_of(labels)), wanted,
                                                  {.weight = weight, .reduction = Reduction::Sum}) /
                 maximum(sum(weight) * (kMaskSide * kMaskSide), 1);
}

Detections RegionHeads::detect(const std::vector<Tensor>& levels, const Proposals& proposals, const Tensor& sizes) {
  const Scope scope(*this);
  // A cascade's scores are the mean of its stages', and its boxes are the last stage's.
  Proposals regions = proposals;
  Tensor probabilities;
  Tensor deltas;
  for (const BoxStage& stage : stages_) {
    Tensor logits;
    std::tie(logits, deltas) = stage.classify(levels, regions);
    const Tensor own = softmax(logits.to(DType::Float32), 2);
    probabilities = probabilities.defined() ? probabilities + own : own;
    if (&stage == &stages_.back()) break;
    regions.boxes = stage.refined(regions.boxes, deltas, sizes);
    regions.valid = logical_and(regions.valid, has_sides(regions.boxes, 0));
  }
  // NMS runs on one list for each class but the background, and every proposal appears in every list.
  const auto by_class = [this](const Tensor& all) {
    return all.slice(2, 1, options_.classes).transpose(1, 2).contiguous();
  };
  const Tensor scores = by_class(probabilities / stages_.size());
  const Tensor all_deltas = by_class(deltas.expand({-1, -1, options_.classes, -1}));
  const Tensor boxes = clip_boxes(decode_boxes(all_deltas, regions.boxes.unsqueeze(1), stages_.back().weights), sizes);
  const Tensor valid =
      logical_and(logical_and(regions.valid.unsqueeze(1), scores > options_.score_threshold), has_sides(boxes, 1e-2));
  const Tensor chosen =
      top_scores(scores.flatten(1), options_.detections, nms(boxes, scores, 0.5, {.valid = valid}).flatten(1));

  const Tensor classes =
      (arange(options_.classes - 1, {.device = scores.device()}) + 1).unsqueeze(1).expand(scores.shape());
  Detections found{take_rows(boxes.flatten(1, 2), chosen),
                   take_rows(scores.flatten(1), chosen),
                   take_rows(classes.flatten(1), chosen),
                   sum(chosen >= 0, {1}),
                   {}};
  if (mask_head_ != nullptr) {
    const Tensor masks = sigmoid(mask_logits(levels, found.boxes, found.labels).to(DType::Float32));
    found.masks = where((chosen >= 0).unsqueeze(2).unsqueeze(3), masks, 0);
  }
  return found;
}

}  // namespace halftone::models::detection
