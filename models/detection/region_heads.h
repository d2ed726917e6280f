// The second stage: a class, a box and a mask (He, Gkioxari, Dollár and Girshick, 2017) for each proposal.
#pragma once

#include <halftone/models/detectors.h>

#include "models/detection/boxes.h"

namespace halftone::models::detection {

struct Heads {
  bool masks = false;
  bool group_norm = false;  ///< Also makes the box head convolutional.
};

class RegionHeads : public Module {
 public:
  RegionHeads(Heads heads, const DetectorOptions& options);

  /// Sets the losses `classes`, `boxes` and `masks`. In all these methods, `levels` are the pyramid's first four.
  void compare_with(const std::vector<Tensor>& levels, const Proposals& proposals, const Objects& objects,
                    DetectorLosses& losses);
  Detections detect(const std::vector<Tensor>& levels, const Proposals& proposals, const Tensor& sizes);

 private:
  class BoxPredictor;

  /// Logits [N, K, classes] and deltas [N, K, classes, 4].
  std::pair<Tensor, Tensor> classify(const std::vector<Tensor>& levels, const Proposals& regions);
  /// [N, K, 28, 28], each for its region's label. Label 0 marks padding.
  Tensor mask_logits(const std::vector<Tensor>& levels, const Tensor& boxes, const Tensor& labels);

  DetectorOptions options_;
  Module* box_head_;
  BoxPredictor* box_predictor_;
  Module* mask_head_ = nullptr;
  Module* mask_predictor_ = nullptr;
};

}  // namespace halftone::models::detection
