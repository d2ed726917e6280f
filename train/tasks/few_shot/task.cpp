// One label for each image, out of classes that are known only from a few examples.
#include "train/tasks/task.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/embedding.h>
#include <halftone/layers/loss.h>
#include <halftone/models/matching.h>

#include "data/codecs/image_file.h"
#include "data/formats/image_folder.h"
#include "data/loading/episode_sampler.h"
#include "data/opening/open_dataset.h"
#include "train/tasks/confusion.h"
#include "train/tasks/prediction/by_rows.h"

namespace halftone::train {
namespace {

using detail::fail;
using models::MatchingNetwork;

EpisodeOptions fixed_episodes(const FewShot& settings) {
  EpisodeOptions options = settings.scored_episodes();
  // No run is likely to have this seed. One that did, and had no test split, would train on the scored episodes.
  options.seed = 0x9E3779B97F4A7C15;
  return options;
}

class EpisodeFeed final : public Feed {
 public:
  explicit EpisodeFeed(const Feeding& feeding)
      : loader_(feeding.data, options_for(feeding)),
        per_epoch_(FewShot::kStepsPerEpoch / feeding.recipe.accumulate * feeding.recipe.accumulate) {}

  std::vector<Tensor> inputs(std::int64_t epoch, std::int64_t index) override {
    const auto [episodes, labels] = loader_.batch(epoch * per_epoch_ + index);
    return {episodes, labels};
  }

 private:
  static EpisodeOptions options_for(const Feeding& feeding) {
    EpisodeOptions episodes = feeding.recipe.few_shot.value_or(FewShot()).training_episodes();
    episodes.batch_size = feeding.recipe.batch_size;
    episodes.normalization = feeding.run.normalization;
    episodes.seed = feeding.seed;
    return episodes;
  }

  EpisodeLoader loader_;
  std::int64_t per_epoch_;
};

/// Scores the queries of 6,400 episodes, which are the same for every run. In eval mode an image's features do not
/// depend on its episode, so each image is embedded once.
class EpisodeEvaluator final : public Evaluator {
 public:
  EpisodeEvaluator(MatchingNetwork& model, const Dataset& dataset, const RunDescription& run, const Scoring& scoring)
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
          const Tensor rows = logits.flatten(0, 1);
          return stack({cross_entropy(rows, labels.flatten(), {.reduction = Reduction::Sum}),
                        sum(argmax(rows, 1) == labels.flatten())});
        })) {}

 private:
  Record score() override {
    constexpr std::int64_t kBatches = 200;
    constexpr std::int64_t kEpisodesPerBatch = 32;
    // Every rank embeds all images, since each of its episodes may need any of them.
    std::vector<Tensor> parts;
    for (const Batch& batch : images_) parts.push_back(embed_(batch.images));
    const Tensor features = cat(std::exchange(parts, {}));
    for_own_batches(kBatches, [&](std::int64_t index) {
      const auto drawn = sampler_.draw(index * kEpisodesPerBatch, (index + 1) * kEpisodesPerBatch);
      parts.push_back(score_batch_(embedding(drawn.samples, features), drawn.labels));
    });
    // Each batch's summed loss and its number of right answers.
    const std::vector<double> sums =
        from_all_ranks("the scores", parts.empty() ? std::vector<double>() : cat(parts).to_vector<double>());
    double loss = 0;
    std::int64_t correct = 0;
    for (std::size_t i = 0; i < sums.size(); i += 2) {
      loss += sums[i];
      correct += std::llround(sums[i + 1]);
    }
    const std::int64_t samples = kBatches * kEpisodesPerBatch * settings_.ways;
    return {{"samples", samples},
            {"loss", rounded(loss / static_cast<double>(samples), 6)},
            {"accuracy", percent_of(correct, samples)},
            {"ways", settings_.ways},
            {"shots", settings_.shots}};
  }

  FewShot settings_;
  detail::EpisodeSampler sampler_;
  DataLoader images_;
  std::function<Tensor(const Tensor&)> embed_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

/// The features [1, classes, shots, features] of the examples in a folder of class folders.
Tensor embed_support(MatchingNetwork& model, const RunDescription& run, const detail::LabelledFiles& files,
                     std::optional<std::int64_t> wanted_shots) {
  if (files.class_names.size() < 2) fail(files.folder, "has one class, and there must be two or more to choose from");
  // Attention adds up over a class's examples, so a class with more of them would be favoured.
  const std::vector<std::int64_t> counts = detail::count_classes(files.labels, files.class_names.size());
  const auto fewest = std::min_element(counts.begin(), counts.end());
  const std::int64_t shots = wanted_shots.value_or(std::max<std::int64_t>(*fewest, 1));
  if (*fewest < shots) {
    fail(detail::Folder(files.folder).path_of(files.class_names[fewest - counts.begin()]),
         "has {} image(s), and each class needs {}", *fewest, shots);
  }
  std::vector<Tensor> features;
  std::int64_t first = 0;
  for (const std::int64_t count : counts) {
    std::vector<PredictionInput> examples;
    for (const std::string& path : std::span(files.paths).subspan(first, shots))
      examples.push_back({path, {}, at_run_size(detail::read_image(path, detail::Reading::Pixels), run, path)});
    features.push_back(model.embed(as_batch(examples, run)));
    first += count;
  }
  return stack(features).unsqueeze(0);
}

class FewShotClassification final : public TaskImpl {
 public:
  Headline headline() const override { return classification()->headline(); }

  DataSplits open(const DataRequest& request) const override {
    DataRequest separate = request;
    separate.options.separate_classes = true;
    return classification()->open(separate);
  }
  void check(const DataSplits& data, const std::string& path) const override { classification()->check(data, path); }

  std::int64_t batches(const Feeding& /*feeding*/) const override { return FewShot::kStepsPerEpoch; }
  std::unique_ptr<Feed> feed(const Feeding& feeding) const override { return std::make_unique<EpisodeFeed>(feeding); }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& options) const override {
    return cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten(),
                         {.label_smoothing = options.label_smoothing});
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return std::make_unique<EpisodeEvaluator>(dynamic_cast<MatchingNetwork&>(model), dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    if (wanted.support.empty())
      fail(run.model, "needs --support, a folder with a few examples of each class: CLASS/IMAGE.png");
    const detail::LabelledFiles files = detail::list_images(detail::Folder(wanted.support), true).train;
    auto& network = dynamic_cast<MatchingNetwork&>(model);
    const auto logits_of = [&network,
                            support = embed_support(network, run, files, wanted.shots)](const Tensor& images) {
      return network.match(support, network.embed(images).unsqueeze(0)).squeeze(0);
    };
    return predictor_by_rows(run, wanted, logits_of, [names = files.class_names, wanted](const Tensor& logits) {
      return likeliest_classes(logits, names, wanted);
    });
  }
};

}  // namespace

std::shared_ptr<const TaskImpl> few_shot() { return std::make_shared<FewShotClassification>(); }

}  // namespace halftone::train
