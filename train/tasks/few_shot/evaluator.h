#pragma once

#include <halftone/models/matching.h>

#include "data/loading/episode_sampler.h"
#include "train/tasks/task.h"

namespace halftone::train {

/// Scores the queries of 6,400 episodes, which are the same for every run. In eval mode an image's features do not
/// depend on its episode, so each image is embedded once.
class EpisodeEvaluator final : public Evaluator {
 public:
  EpisodeEvaluator(models::MatchingNetwork& model, const Dataset& dataset, const RunDescription& run,
                   const Scoring& scoring);

 private:
  Record score() override;
  /// [images, features]
  Tensor embed_all();

  FewShot settings_;
  detail::EpisodeSampler sampler_;
  DataLoader images_;
  std::function<Tensor(const Tensor&)> embed_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

}  // namespace halftone::train
