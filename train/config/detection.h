// The choices that only a detector has.
#pragma once

#include <halftone/data/scenes.h>

#include "train/base/record.h"

namespace halftone::train {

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

  /// Loader options for inference: one image at a time, in the set's order.
  SceneOptions scenes(const Normalization& normalization) const;
  /// Returns the numeric settings keyed by their flags' names.
  Record flags() const;
  void read_flags(const Record& flags);
};

/// Overrides what `flags` set. Throws if they set anything and `model` is of another kind, which has no `settings`.
void apply_flags(const DetectorFlags& flags, const std::string& model, std::optional<Detecting>& settings);

}  // namespace halftone::train
