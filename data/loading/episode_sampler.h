// Which samples make up few-shot episodes.
#pragma once

#include <halftone/data/episodes.h>

namespace halftone::detail {

/// Throws if an option is out of range, or the set cannot fill an episode. The message names the folder at fault, or
/// `subject` for a set that has no class folders.
void require_episodes(const Dataset& dataset, const EpisodeOptions& options, const std::string& subject);

class EpisodeSampler {
 public:
  EpisodeSampler(const Dataset& dataset, const EpisodeOptions& options);

  struct Drawn {
    Tensor samples;  ///< [episodes, ways, shots + 1]
    Tensor turns;    ///< Each sample's rotation, in quarter turns.
    Tensor labels;   ///< [episodes, ways]
  };
  /// The episodes with the numbers [first, end).
  Drawn draw(std::int64_t first, std::int64_t end) const;
  Device device() const { return by_class_.device(); }

 private:
  EpisodeOptions options_;
  Tensor by_class_;
  Tensor class_starts_;
};

}  // namespace halftone::detail
