#include "train/tasks/few_shot/evaluator.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/embedding.h>

#include "train/tasks/classification/accuracy.h"

namespace halftone::train {
namespace {

constexpr std::int64_t kBatches = 200;
constexpr std::int64_t kEpisodesPerBatch = 32;

EpisodeOptions fixed_episodes(const FewShot& settings) {
  EpisodeOptions options = settings.scored_episodes();
  // An unlikely seed for a run, which would train on these very episodes if its data has no test split.
  options.seed = 0x9E3779B97F4A7C15;
  return options;
}

}  // namespace

EpisodeEvaluator::EpisodeEvaluator(models::MatchingNetwork& model, const Dataset& dataset, const RunDescription& run,
                                   const Scoring& scoring)
    : Evaluator(model),
      settings_(run.few_shot.value_or(FewShot())),
      sampler_(dataset, fixed_episodes(settings_)),
      images_(dataset, {.batch_size = scoring.batch_size * settings_.images(), .normalization = run.normalization}),
      embed_(capture([&model](const Tensor& images) {
        const NoGrad no_grad;
        return model.embed(images);
      })),
      score_batch_(capture([&model](const Tensor& features, const Tensor& labels) {
        const NoGrad no_grad;
        const Tensor logits = model.match(features.slice(2, 0, -1), features.select(2, -1));
        return loss_and_hits(logits.flatten(0, 1), labels.flatten());
      })) {}

Tensor EpisodeEvaluator::embed_all() {
  std::vector<Tensor> parts;
  for (const Batch& batch : images_) parts.push_back(embed_(batch.images));
  return cat(parts);
}

Record EpisodeEvaluator::score() {
  // Every rank embeds all images, since each of its episodes may need any of them.
  const Tensor features = embed_all();
  Record record = accuracy_over(kBatches, kBatches * kEpisodesPerBatch * settings_.ways, [&](std::int64_t index) {
    const auto drawn = sampler_.draw(index * kEpisodesPerBatch, (index + 1) * kEpisodesPerBatch);
    return score_batch_(embedding(drawn.samples, features), drawn.labels);
  });
  record.update({{"ways", settings_.ways}, {"shots", settings_.shots}});
  return record;
}

}  // namespace halftone::train
