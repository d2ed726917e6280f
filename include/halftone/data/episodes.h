#pragma once

#include <halftone/data/loader.h>

namespace halftone {

struct EpisodeOptions {
  std::int64_t ways = 5;        ///< Classes in an episode.
  std::int64_t shots = 1;       ///< Labelled images of each.
  std::int64_t batch_size = 1;  ///< Episodes, of all ranks together.
  bool rotations = false;       ///< A class turned by 90, 180 or 270 degrees counts as another class.
  Normalization normalization{};
  /// An episode depends only on the seed and its number, and not on the batch size or the ranks.
  std::uint64_t seed = 0;
  std::optional<Device> device{};
};

/// Draws few-shot episodes on the device, from an 8-bit copy of the set that it keeps there. An episode has different
/// classes in random order, and different images of each: the shots, and then a query. Once the process has joined a
/// job, each rank gets its own part of every batch.
class EpisodeLoader {
 public:
  EpisodeLoader(const Dataset& dataset, const EpisodeOptions& options);

  /// FP32 images [episodes, ways, shots + 1, C, H, W], and the queries' labels [episodes, ways], which count from 0 in
  /// each episode. There is a batch for every index from 0 on.
  Batch batch(std::int64_t index) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace halftone
