// The region proposal network (Ren, He, Girshick and Sun, 2015).
#pragma once

#include <halftone/models/detectors.h>

#include "models/detection/boxes.h"

namespace halftone::models::detection {

/// All anchors of all levels, for each image.
struct ScoredAnchors {
  Tensor anchors;      ///< [N, A, 4]
  Tensor logits;       ///< [N, A]
  Tensor deltas;       ///< [N, A, 4]
  Shape level_starts;  ///< Each level's first anchor, then A.

  Proposals best(std::int64_t count, const Tensor& sizes) const;
  /// Sets the losses `objectness` and `proposal_boxes`.
  void compare_with(const Objects& objects, std::int64_t count, bool is_random, DetectorLosses& losses) const;
};

class Proposer : public Module {
 public:
  Proposer();

  ScoredAnchors operator()(const std::vector<Tensor>& levels, const Tensor& images);

 private:
  class Head;

  Head& head_;
};

}  // namespace halftone::models::detection
