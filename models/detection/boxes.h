// What both stages of a detector do with boxes.
#pragma once

#include <halftone/core/ops.h>
#include <halftone/layers/boxes.h>
#include <halftone/layers/loss.h>

namespace halftone::models::detection {

struct Proposals {
  Tensor boxes;  ///< [N, K, 4]
  Tensor valid;
};

/// Whether both sides are at least `least`. False for NaN, so that an overflowing step runs on and AMP skips it.
inline Tensor has_sides(const Tensor& boxes, double least) {
  const Tensor sides = boxes.slice(-1, 2, 4) - boxes.slice(-1, 0, 2);
  return amin(sides, {-1}) >= least;
}

/// The anchors or proposals of each image that are sampled for the loss. All but `divisor` are [N, samples].
struct Samples {
  Samples(const Tensor& all_matches, std::int64_t count, const SampleOptions& options)
      : positions(sample_matches(all_matches, count, options)),
        matches(take_rows(all_matches, positions, kUndecided)),
        is_drawn(positions >= 0),
        is_object(matches >= 0),
        divisor(maximum(sum(is_drawn), 1)) {}

  /// Takes all that are decided. It has no `positions`.
  explicit Samples(const Tensor& all_matches)
      : matches(all_matches),
        is_drawn(matches != kUndecided),
        is_object(matches >= 0),
        divisor(maximum(sum(is_drawn), 1)) {}

  /// The regression loss of the predicted deltas [N, samples, 4], averaged over all samples.
  Tensor box_loss(const Tensor& deltas, const Tensor& candidates, const Tensor& objects,
                  const BoxWeights& weights) const {
    // An unmatched sample gathers an empty box, for which encode_boxes gives deltas of 0.
    const Tensor wanted = encode_boxes(take_rows(objects, matches), candidates, weights);
    return smooth_l1_loss(where(is_object.unsqueeze(2), deltas, 0), wanted,
                          {.beta = 1.0 / 9, .reduction = Reduction::Sum}) /
           divisor;
  }

  Tensor positions;
  Tensor matches;
  Tensor is_drawn;
  Tensor is_object;
  Tensor divisor;  ///< How many were drawn in all images.
};

}  // namespace halftone::models::detection
