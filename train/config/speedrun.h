// What the recipe of `speedrun` has beyond another classifier's. docs/speedrun.md says where it comes from.
#pragma once

#include <halftone/optim/optimizer.h>

namespace halftone::train {

struct Speedrun {
  /// As if the loss were summed over the batch. FP16 has room for that, and a skipped step is dear in so short a run.
  static constexpr double kLossScale = 2048;
  static constexpr std::int64_t kWhitenedImages = 5000;

  double filter_momentum = 0.65;
  // For the SGD of all else. The rates and the decay are for each image of a batch.
  double bias_lr = 0.057;
  double head_lr = 0.55;
  double decay = 1e-6;
  double momentum = 0.83;

  double jitter = 0.13;
  /// After these the whitening's bias is frozen, which spares the largest data gradient.
  std::int64_t whitening_steps = 4;

  Optimizer optimizer_for(const Module& model, double filter_lr, std::int64_t batch_size) const;
};

}  // namespace halftone::train
