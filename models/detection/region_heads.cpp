#include "models/detection/region_heads.h"

#include <halftone/layers/activation.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/roi_align.h>

#include "models/detection/backbone.h"

namespace halftone::models::detection {
namespace {

using std::int64_t;

constexpr int64_t kBoxBins = 7;
constexpr int64_t kMaskBins = 14;
constexpr int64_t kMaskSide = 2 * kMaskBins;
constexpr int64_t kBoxFeatures = 1024;
constexpr BoxWeights kDeltaWeights{10, 10, 5, 5};

Tensor pool(const std::vector<Tensor>& levels, const Proposals& regions, int64_t bins) {
  return pyramid_roi_align(levels, regions.boxes, bins,
                           {.spatial_scale = 0.25, .sampling_ratio = 2, .valid = regions.valid});
}

/// Selects from `by_class` [N, K, classes, ...] the entries of the `labels` [N, K].
Tensor of_class(const Tensor& by_class, const Tensor& labels) {
  Shape shape = by_class.shape();
  shape.erase(shape.begin() + 2);
  return take_rows(by_class.flatten(0, 1), labels.reshape({labels.numel(), 1})).reshape(shape);
}

Sequential four_convolutions(bool has_norms) {
  Sequential layers;
  for (int layer = 0; layer < 4; ++layer) {
    Sequential& block = layers.append(Sequential());
    const Conv2d& conv = block.append(Conv2d(kPyramidWidth, kPyramidWidth, 3, {.padding = 1, .bias = !has_norms}));
    init::kaiming_normal_(conv.weight(), {.mode = init::Fan::Out});
    if (has_norms) {
      block.append(GroupNorm(32, kPyramidWidth));
    } else {
      init::constant_(conv.bias(), 0);
    }
    block.append(ReLU());
  }
  return layers;
}

Sequential convolutional_box_head() {
  Sequential layers = four_convolutions(true);
  layers.append(Flatten());
  layers.append(Linear(kPyramidWidth * kBoxBins * kBoxBins, kBoxFeatures));
  layers.append(ReLU());
  return layers;
}

struct DenseBoxHead : Module {
  Linear& fc6 = add("fc6", Linear(kPyramidWidth* kBoxBins* kBoxBins, kBoxFeatures));
  Linear& fc7 = add("fc7", Linear(kBoxFeatures, kBoxFeatures));

  Tensor forward(const Tensor& x) override { return relu(fc7(relu(fc6(x.flatten(1))))); }
};

struct MaskPredictor : Module {
  explicit MaskPredictor(int64_t classes) : logits(add("mask_fcn_logits", Conv2d(kPyramidWidth, classes, 1))) {
    for (const Tensor& weight : {enlarge.weight(), logits.weight()})
      init::kaiming_normal_(weight, {.mode = init::Fan::Out});
  }

  Tensor forward(const Tensor& x) override { return logits(relu(enlarge(x))); }

  ConvTranspose2d& enlarge = add("conv5_mask", ConvTranspose2d(kPyramidWidth, kPyramidWidth, 2, {.stride = 2}));
  Conv2d& logits;
};

}  // namespace

class RegionHeads::BoxPredictor : public Module {
 public:
  explicit BoxPredictor(int64_t classes)
      : logits_(add("cls_score", Linear(kBoxFeatures, classes))),
        deltas_(add("bbox_pred", Linear(kBoxFeatures, 4 * classes))) {}

  std::pair<Tensor, Tensor> operator()(const Tensor& x) {
    const Scope scope(*this);
    return {logits_(x), deltas_(x)};
  }

 private:
  Linear& logits_;
  Linear& deltas_;
};

RegionHeads::RegionHeads(Heads heads, const DetectorOptions& options) : options_(options) {
  if (heads.group_norm) {
    box_head_ = &add("box_head", convolutional_box_head());
  } else {
    box_head_ = &add("box_head", DenseBoxHead());
  }
  box_predictor_ = &add("box_predictor", BoxPredictor(options.classes));
  if (!heads.masks) return;
  mask_head_ = &add("mask_head", four_convolutions(heads.group_norm));
  mask_predictor_ = &add("mask_predictor", MaskPredictor(options.classes));
}

std::pair<Tensor, Tensor> RegionHeads::classify(const std::vector<Tensor>& levels, const Proposals& regions) {
  const auto [logits, deltas] = (*box_predictor_)((*box_head_)(pool(levels, regions, kBoxBins)));
  const int64_t images = regions.boxes.size(0);
  const int64_t each = regions.boxes.size(1);
  return {logits.reshape({images, each, options_.classes}), deltas.reshape({images, each, options_.classes, 4})};
}

Tensor RegionHeads::mask_logits(const std::vector<Tensor>& levels, const Tensor& boxes, const Tensor& labels) {
  const Tensor logits = (*mask_predictor_)((*mask_head_)(pool(levels, {boxes, labels > 0}, kMaskBins)));
  return of_class(logits.reshape({labels.size(0), labels.size(1), options_.classes, kMaskSide, kMaskSide}), labels);
}

void RegionHeads::compare_with(const std::vector<Tensor>& levels, const Proposals& proposals, const Objects& objects,
                               DetectorLosses& losses) {
  const Scope scope(*this);
  if (mask_head_ != nullptr && !objects.masks.defined()) throw Error("losses: this model needs the objects' masks");
  const Tensor is_real = objects.labels > 0;
  const Tensor candidates = cat({proposals.boxes, objects.boxes}, 1);
  const Tensor matches = match_boxes(
      candidates, objects.boxes, {.valid_candidates = cat({proposals.valid, is_real}, 1), .valid_objects = is_real});
  const Samples samples(matches, options_.box_samples,
                        {.foreground_fraction = 0.25, .random = options_.random_samples && is_training()});
  const Tensor boxes = take_rows(candidates, samples.positions);
  const Tensor labels = take_rows(objects.labels, samples.matches).to(DType::Int64);

  const auto [logits, deltas] = classify(levels, {boxes, samples.is_drawn});
  losses.classes =
      cross_entropy(logits.flatten(0, 1), where(samples.is_drawn, labels, -1).flatten(), {.ignore_index = -1});
  losses.boxes = samples.box_loss(of_class(deltas, labels), boxes, objects.boxes, kDeltaWeights);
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
  const auto [logits, deltas] = classify(levels, proposals);
  // NMS runs on one list for each class but the background, and every proposal appears in every list.
  const auto by_class = [this](const Tensor& all) {
    return all.slice(2, 1, options_.classes).transpose(1, 2).contiguous();
  };
  const Tensor scores = by_class(softmax(logits.to(DType::Float32), 2));
  const Tensor boxes = clip_boxes(decode_boxes(by_class(deltas), proposals.boxes.unsqueeze(1), kDeltaWeights), sizes);
  const Tensor valid =
      logical_and(logical_and(proposals.valid.unsqueeze(1), scores > options_.score_threshold), has_sides(boxes, 1e-2));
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
