// The layers that give each region a class and a better box.
#pragma once

#include <halftone/layers/container.h>

#include "models/detection/boxes.h"

namespace halftone::models::detection {

/// [regions, channels, bins, bins], from the pyramid's first four levels.
Tensor pool(const std::vector<Tensor>& levels, const Proposals& regions, std::int64_t bins);
Sequential four_convolutions(bool has_norms);

/// From pooled regions to their features. With norms it is convolutional.
std::unique_ptr<Module> make_box_head(bool has_norms);

class BoxPredictor : public Module {
 public:
  /// `boxes` is 1 if all classes share a region's deltas, and otherwise the number of classes.
  BoxPredictor(std::int64_t classes, std::int64_t boxes);

  /// Returns logits [regions, classes] and deltas [regions, 4 * boxes].
  std::pair<Tensor, Tensor> operator()(const Tensor& features);

 private:
  Module& logits_;
  Module& deltas_;
};

/// One of a cascade's stages, or a plain detector's only one.
struct BoxStage {
  Module& head;
  BoxPredictor& predictor;
  double foreground_iou;
  BoxWeights weights;

  /// Returns logits [N, K, classes] and deltas [N, K, boxes, 4]. The levels get `share` of this stage's gradient.
  std::pair<Tensor, Tensor> classify(const std::vector<Tensor>& levels, const Proposals& regions,
                                     double share = 1) const;
  /// The regions for the next stage, from deltas that all classes share. They pass no gradient on.
  Tensor refined(const Tensor& boxes, const Tensor& deltas, const Tensor& sizes) const;
};

}  // namespace halftone::models::detection
