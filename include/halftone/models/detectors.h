// Reference networks that find objects, written with the public API alone. Every shape is fixed by the inputs' shapes
// and the options, so a whole step can be captured. See layers/boxes.h for boxes.
#pragma once

#include <halftone/core/module.h>

#include <utility>

namespace halftone::models {

/// The defaults are torchvision's.
struct DetectorOptions {
  std::int64_t classes = 91;  ///< With the background, which is class 0.
  // For a pretrained backbone.
  bool frozen_norms = false;
  std::int64_t frozen_stages = 0;  ///< 1 is the stem, 2 also the first stage, and 5 the whole backbone.

  // For each image.
  std::int64_t training_proposals = 2000;  ///< Also for each level, before suppression.
  std::int64_t proposals = 1000;
  std::int64_t anchor_samples = 256;
  std::int64_t box_samples = 512;  ///< A quarter at most are objects, and those train the masks.
  bool random_samples = true;      ///< Otherwise, and in eval mode, the first candidates are taken.
  std::int64_t detections = 100;
  double score_threshold = 0.05;

  /// As in SegmenterOptions, for faster_rcnn and mask_rcnn.
  std::string backbone{};
};

/// What the images hold, in lists of any common capacity G.
struct Objects {
  Tensor boxes;    ///< [N, G, 4]
  Tensor labels;   ///< Integers [N, G]: a class from 1 on, or 0 for padding.
  Tensor masks{};  ///< From pack_masks(), at the images' size. Only a model with masks needs them.
};

/// Each is a mean over the samples of the whole batch.
struct DetectorLosses {
  Tensor objectness;
  Tensor proposal_boxes;
  Tensor classes;
  Tensor boxes;
  Tensor masks;  ///< Undefined for a model without them.

  Tensor total() const;
};

/// For each image, the best first. Past its count, everything is 0.
struct Detections {
  Tensor boxes;   ///< FP32 [N, detections, 4]
  Tensor scores;  ///< FP32 [N, detections], from 0 to 1.
  Tensor labels;  ///< Int64 [N, detections]
  Tensor counts;  ///< Int64 [N]
  Tensor masks;   ///< FP32 [N, detections, 28, 28]: probabilities over each box. Undefined for a model without them.
};

/// `images` [N, 3, H, W] are normalised, and padded below and on the right, best to a multiple of 32. `sizes` [N, 2]
/// are their heights and widths without that. Nothing is resized here: SceneLoader does it.
class Detector : public Module {
 public:
  virtual DetectorLosses losses(const Tensor& images, const Tensor& sizes, const Objects& objects) = 0;
  /// Call eval() first.
  virtual Detections detect(const Tensor& images, const Tensor& sizes) = 0;
  /// Both, for scoring. The reference detectors run their backbone once for it.
  virtual std::pair<Detections, DetectorLosses> detect_with_losses(const Tensor& images, const Tensor& sizes,
                                                                   const Objects& objects) {
    return {detect(images, sizes), losses(images, sizes, objects)};
  }
};

// torchvision's fasterrcnn_resnet50_fpn and maskrcnn_resnet50_fpn, with its parameter names.
std::unique_ptr<Detector> faster_rcnn(const DetectorOptions& options = {});
std::unique_ptr<Detector> mask_rcnn(const DetectorOptions& options = {});
/// On ResNeXt-152 32x8d, deformable in its last three stages, with GroupNorm in four convolutions of each head.
std::unique_ptr<Detector> mask_rcnn_x152(const DetectorOptions& options = {});
/// The same with detectron2's three box heads (Cai and Vasconcelos, 2018), each of which refines the boxes of the one
/// before. Its losses `classes` and `boxes` are their sums.
std::unique_ptr<Detector> cascade_mask_rcnn_x152(const DetectorOptions& options = {});

}  // namespace halftone::models
