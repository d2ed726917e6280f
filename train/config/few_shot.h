// The choices that only a few-shot model has.
#pragma once

#include <halftone/data/episodes.h>

namespace halftone::train {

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

/// Overrides what `flags` set. Throws if they set anything and `model` is of another kind, which has no `settings`.
void apply_flags(const FewShotFlags& flags, const std::string& model, std::optional<FewShot>& settings);

}  // namespace halftone::train
