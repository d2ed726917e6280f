// The second stage: a class, a box and a mask (He, Gkioxari, Dollár and Girshick, 2017) for each proposal.
#pragma once

#include <halftone/models/detectors.h>

#include "models/detection/box_stage.h"

namespace halftone::models::detection {

struct Heads {
  bool masks = false;
  bool group_norm = false;  ///< Also makes the box head convolutional.
  bool cascade = false;
};

class RegionHeads : public Module {
 public:
  RegionHeads(Heads heads, const DetectorOptions& options);

  /// Sets the losses `classes`, `boxes` and `masks`. In all these methods, `levels` are the pyramid's first four.
  void compare_with(const std::vector<Tensor>& levels, const Proposals& proposals, const Tensor& sizes,
                    const Objects& objects, DetectorLosses& losses);
  Detections detect(const std::vector<Tensor>& levels, const Proposals& proposals, const Tensor& sizes);

 private:
  /// Sets the losses `classes` and `boxes`, from the `boxes` [N, samples, 4] that were drawn for the first stage.
  void compare_boxes(const std::vector<Tensor>& levels, Tensor boxes, Samples samples, Tensor labels,
                     const Tensor& sizes, const Objects& objects, DetectorLosses& losses) const;
  /// [N, K, 28, 28], each for its region's label. Label 0 marks padding.
  Tensor mask_logits(const std::vector<Tensor>& levels, const Tensor& boxes, const Tensor& labels);

  DetectorOptions options_;
  std::vector<BoxStage> stages_;
  Module* mask_head_ = nullptr;
  Module* mask_predictor_ = nullptr;
};

}  // namespace halftone::models::detection
