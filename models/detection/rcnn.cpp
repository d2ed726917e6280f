// The two-stage detectors.
#include <halftone/core/autograd.h>

#include "models/detection/backbone.h"
#include "models/detection/proposer.h"
#include "models/detection/region_heads.h"
#include "models/shape_text.h"

namespace halftone::models {
namespace {

using namespace detection;

[[noreturn]] void fail(const std::string& problem) { throw Error("detector: " + problem); }

DetectorOptions checked(const DetectorOptions& options) {
  const auto require = [](const std::string& name, std::int64_t value, std::int64_t least,
                          std::int64_t most = 1 << 16) {
    if (value >= least && value <= most) return;
    fail(name + " is " + std::to_string(value) + ", but must be from " + std::to_string(least) + " to " +
         std::to_string(most));
  };
  require("classes", options.classes, 2);
  require("frozen_stages", options.frozen_stages, 0, 5);
  require("training_proposals", options.training_proposals, 1);
  require("proposals", options.proposals, 1);
  require("anchor_samples", options.anchor_samples, 2);
  require("box_samples", options.box_samples, 4);
  require("detections", options.detections, 1);
  return options;
}

void check_images(const Tensor& images, const Tensor& sizes) {
  if (images.dim() != 4 || sizes.shape() != Shape{images.size(0), 2}) {
    fail("images " + text_of(images.shape()) + " and sizes " + text_of(sizes.shape()) +
         " must be [N, 3, H, W] and [N, 2]");
  }
}

void check_objects(const Tensor& images, const Objects& objects) {
  const Tensor& labels = objects.labels;
  if (labels.dim() != 2 || is_floating(labels.dtype()) ||
      objects.boxes.shape() != Shape{images.size(0), labels.size(1), 4}) {
    fail("for the images " + text_of(images.shape()) + ", boxes " + text_of(objects.boxes.shape()) + " and " +
         name_of(labels.dtype()) + " labels " + text_of(labels.shape()) + " must be [N, G, 4] and integers [N, G]");
  }
  if (!objects.masks.defined()) return;
  const Shape packed{images.size(0), (labels.size(1) + 7) / 8, images.size(2), images.size(3)};
  if (objects.masks.shape() != packed) {
    fail("the masks are " + text_of(objects.masks.shape()) + ", but pack_masks() gives " + text_of(packed) +
         " for these objects");
  }
}

Trunk deformable_x152(const DetectorOptions& options) {
  if (!options.backbone.empty()) fail("this model has no other backbone than its ResNeXt-152");
  return {residual::architecture("resnet152"), true};
}

class Rcnn final : public Detector {
 public:
  Rcnn(Trunk trunk, Heads heads, const DetectorOptions& options)
      : options_(checked(options)),
        backbone_(add("backbone", Backbone(trunk, options))),
        proposer_(add("rpn", Proposer())),
        heads_(add("roi_heads", RegionHeads(heads, options))) {}

  DetectorLosses losses(const Tensor& images, const Tensor& sizes, const Objects& objects) override {
    const Scope scope(*this);
    check_images(images, sizes);
    check_objects(images, objects);
    return losses_from(propose(images), sizes, objects);
  }

  Detections detect(const Tensor& images, const Tensor& sizes) override {
    const NoGrad no_grad;
    const Scope scope(*this);
    check_images(images, sizes);
    return detections_from(propose(images), sizes);
  }

  std::pair<Detections, DetectorLosses> detect_with_losses(const Tensor& images, const Tensor& sizes,
                                                           const Objects& objects) override {
    const Scope scope(*this);
    check_images(images, sizes);
    check_objects(images, objects);
    const FirstStage first = propose(images);
    return {detections_from(first, sizes), losses_from(first, sizes, objects)};
  }

 private:
  struct FirstStage {
    std::vector<Tensor> levels;  ///< Without the coarsest, which only the proposer reads.
    ScoredAnchors anchors;
  };

  FirstStage propose(const Tensor& images) {
    std::vector<Tensor> levels = backbone_(images);
    ScoredAnchors anchors = proposer_(levels, images);
    levels.pop_back();
    return {std::move(levels), std::move(anchors)};
  }

  DetectorLosses losses_from(const FirstStage& first, const Tensor& sizes, const Objects& objects) {
    DetectorLosses losses;
    first.anchors.compare_with(objects, options_.anchor_samples, options_.random_samples && is_training(), losses);
    heads_.compare_with(first.levels, first.anchors.best(options_.training_proposals, sizes), sizes, objects, losses);
    return losses;
  }

  Detections detections_from(const FirstStage& first, const Tensor& sizes) {
    const NoGrad no_grad;
    return heads_.detect(first.levels, first.anchors.best(options_.proposals, sizes), sizes);
  }

  DetectorOptions options_;
  Backbone& backbone_;
  Proposer& proposer_;
  RegionHeads& heads_;
};

}  // namespace

Tensor DetectorLosses::total() const {
  const Tensor of_boxes = objectness + proposal_boxes + classes + boxes;
  return masks.defined() ? of_boxes + masks : of_boxes;
}

std::unique_ptr<Detector> faster_rcnn(const DetectorOptions& options) {
  return std::make_unique<Rcnn>(Trunk{residual::architecture(options.backbone)}, Heads{}, options);
}

std::unique_ptr<Detector> mask_rcnn(const DetectorOptions& options) {
  return std::make_unique<Rcnn>(Trunk{residual::architecture(options.backbone)}, Heads{.masks = true}, options);
}

std::unique_ptr<Detector> mask_rcnn_x152(const DetectorOptions& options) {
  return std::make_unique<Rcnn>(deformable_x152(options), Heads{.masks = true, .group_norm = true}, options);
}

std::unique_ptr<Detector> cascade_mask_rcnn_x152(const DetectorOptions& options) {
  return std::make_unique<Rcnn>(deformable_x152(options), Heads{.masks = true, .group_norm = true, .cascade = true},
                                options);
}

}  // namespace halftone::models
