// What the recipe of `speedrun` has beyond another classifier's. docs/speedrun.md says where it comes from.
#pragma once

#include <halftone/optim/optimizer.h>

namespace halftone::train {

struct Speedrun {
  /// About the batch size, as if the loss were summed. It does not overflow FP16, so the short run loses no steps.
  static constexpr double kLossScale = 2048;
  static constexpr std::int64_t kWhitenedImages = 5000;

  double filter_momentum = 0.65;
  // For the SGD that trains all but the filters. The rates and the decay are per image, and scale with the batch.
  double bias_lr = 0.057;
  double head_lr = 0.55;
  double decay = 1e-6;
  double momentum = 0.83;

  double jitter = 0.13;
  /// After so many steps the whitening layer's bias is frozen, which saves the largest dgrad.
  std::int64_t whitening_steps = 4;

  /// Until `until`, a share of the run's steps, the images are shrunk by `scale`. The rest has the full size.
  struct Stage {
    double scale;
    double until;
  };
  std::vector<Stage> growth{};

  Optimizer optimizer_for(const Module& model, double filter_lr, std::int64_t batch_size) const;
};

}  // namespace halftone::train
