// The choices that only a detector or a few-shot model has.
#pragma once

#include <halftone/data/episodes.h>
#include <halftone/data/scenes.h>
#include <halftone/models/detectors.h>

#include "train/base/record.h"

namespace halftone::train {

struct Recipe;

/// What is unset comes from the recipe, or from a finished run.
struct DetectorFlags {
  std::optional<std::int64_t> min_size{};
  std::optional<std::int64_t> max_size{};
  std::optional<std::int64_t> proposals{};
  std::optional<std::int64_t> box_samples{};
  std::optional<std::int64_t> detections{};
  bool train_backbone = false;
};

struct Detecting {
  /// SGD at torchvision's rate diverges from timm's ResNet-50, whose frozen norms multiply some channels by 500.
  static constexpr double kAdamLr = 1e-4;

  bool masks = false;
  // As in SceneOptions.
  std::int64_t min_size = 800;
  std::int64_t max_size = 1333;
  // As in DetectorOptions. Training has twice the proposals.
  std::int64_t proposals = 1000;
  std::int64_t box_samples = 512;
  std::int64_t detections = 100;
  /// Keeps the norms, the stem and the first stage as they are, as torchvision does with a pretrained backbone.
  bool frozen = false;
  std::optional<double> score_threshold{};  ///< In place of that in DetectorOptions, for predicting.

  /// Loader options for inference: one image at a time, in the set's order.
  SceneOptions scenes(const Normalization& normalization) const;
  models::DetectorOptions model_options(std::int64_t classes) const;
  /// Returns the numeric settings keyed by their flags' names.
  Record flags() const;
  void read_flags(const Record& flags);
};

/// What is unset comes from the recipe, or from a finished run.
struct FewShotFlags {
  std::optional<std::int64_t> ways{};
  std::optional<std::int64_t> shots{};
  std::optional<std::int64_t> attention_steps{};
};

struct FewShot {
  /// Episodes never run out, so an epoch is only the interval between scores.
  static constexpr std::int64_t kStepsPerEpoch = 500;

  std::int64_t ways = 5;
  std::int64_t shots = 1;
  std::int64_t attention_steps = 0;  ///< As in MatchingOptions.
  /// The run trains on Omniglot: images are inverted, and their quarter-turn rotations count as further classes.
  bool drawings = false;

  std::int64_t images() const { return ways * (shots + 1); }  ///< In an episode.
  EpisodeOptions scored_episodes() const { return {.ways = ways, .shots = shots}; }
  EpisodeOptions training_episodes() const { return {.ways = ways, .shots = shots, .rotations = drawings}; }
};

// These override what `flags` set. They throw if any is set and the model is of another kind, which has no `settings`.
void apply_flags(const DetectorFlags& flags, const Recipe& recipe, std::optional<Detecting>& settings);
void apply_flags(const FewShotFlags& flags, const Recipe& recipe, std::optional<FewShot>& settings);

}  // namespace halftone::train
