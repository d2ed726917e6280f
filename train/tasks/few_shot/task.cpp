// One label for each image, out of classes that are known only from a few examples.
#include "train/tasks/task.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/embedding.h>
#include <halftone/layers/loss.h>
#include <halftone/models/matching.h>

#include "data/augment/resize.h"
#include "data/codecs/image_file.h"
#include "data/formats/image_folder.h"
#include "data/loading/episode_sampler.h"
#include "data/opening/open_dataset.h"
#include "train/config/recipe.h"
#include "train/tasks/classification/accuracy.h"
#include "train/tasks/prediction_input.h"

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
          return loss_and_hits(logits.flatten(0, 1), labels.flatten());
        })) {}

 private:
  Record score() override {
    constexpr std::int64_t kBatches = 200;
    constexpr std::int64_t kEpisodesPerBatch = 32;
    // Every rank embeds all images, since each of its episodes may need any of them.
    std::vector<Tensor> parts;
    for (const Batch& batch : images_) parts.push_back(embed_(batch.images));
    const Tensor features = cat(std::exchange(parts, {}));
    Record record = accuracy_over(kBatches, kBatches * kEpisodesPerBatch * settings_.ways, [&](std::int64_t index) {
      const auto drawn = sampler_.draw(index * kEpisodesPerBatch, (index + 1) * kEpisodesPerBatch);
      return score_batch_(embedding(drawn.samples, features), drawn.labels);
    });
    record.update({{"ways", settings_.ways}, {"shots", settings_.shots}});
    return record;
  }

  FewShot settings_;
  detail::EpisodeSampler sampler_;
  DataLoader images_;
  std::function<Tensor(const Tensor&)> embed_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

/// Compares images with the examples in a folder of class folders.
class SupportPredictor {
 public:
  SupportPredictor(MatchingNetwork& model, RunDescription run, Predicting wanted)
      : model_(model), run_(std::move(run)), wanted_(std::move(wanted)) {
    if (wanted_.support.empty()) {
      fail(run_.model, "needs --support, a folder with a few examples of each class: CLASS/IMAGE.png");
    }
    const detail::Folder folder(wanted_.support);
    const detail::LabelledFiles files = detail::list_images(folder, true).train;
    class_names_ = files.class_names;
    if (class_names_.size() < 2) fail(files.folder, "has one class, and there must be two or more to choose from");

    // Attention adds up over a class's examples, so a class with more of them would be favoured.
    const std::vector<std::int64_t> counts = detail::count_classes(files.labels, class_names_.size());
    const auto fewest = std::min_element(counts.begin(), counts.end());
    const std::int64_t shots = wanted_.shots.value_or(std::max<std::int64_t>(*fewest, 1));
    if (*fewest < shots) {
      fail(detail::Folder(files.folder).path_of(class_names_[fewest - counts.begin()]),
           "has {} image(s), and each class needs {}", *fewest, shots);
    }
    std::vector<Tensor> features;
    std::int64_t first = 0;
    for (const std::int64_t count : counts) {
      for (std::int64_t shot = 0; shot < shots; ++shot) features.push_back(embed(files.paths[first + shot]));
      first += count;
    }
    support_ = cat(features).reshape({1, std::ssize(counts), shots, -1});
  }

  Record operator()(const std::string& path) const {
    return likeliest_classes(model_.match(support_, embed(path).unsqueeze(0)).flatten(), class_names_, wanted_, path);
  }

 private:
  Tensor embed(const std::string& path) const {
    const detail::Image image = detail::read_image(path, detail::Reading::Pixels);
    const bool is_drawing = run_.few_shot && run_.few_shot->drawings;
    return model_.embed(as_input(
        is_drawing ? detail::as_drawing(image, run_.height, run_.width) : at_run_size(image, run_, path), run_));
  }

  MatchingNetwork& model_;
  RunDescription run_;
  Predicting wanted_;
  std::vector<std::string> class_names_;
  Tensor support_;
};

class FewShotClassification final : public Task {
 public:
  Metric metric() const override { return classification().metric(); }
  std::vector<const char*> score_keys() const override { return {"samples", "loss", "accuracy", "ways", "shots"}; }

  DataSplits open(const DataRequest& request) const override {
    DataRequest separate = request;
    separate.options.separate_classes = true;
    return classification().open(separate);
  }

  std::unique_ptr<Module> build(const RunDescription& run) const override {
    if (!run.few_shot) fail(run.model, "the run does not say what its episodes are");
    return std::make_unique<MatchingNetwork>(
        models::MatchingOptions{run.channels, run.height, run.width, run.few_shot->attention_steps});
  }
  RunDescription describe(const std::string& model, const StateDict& /*weights*/,
                          const std::string& /*path*/) const override {
    fail(model, "bare weights do not say how its images were prepared. Give the run's folder instead");
  }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const Recipe& /*recipe*/) const override {
    return cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten());
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return std::make_unique<EpisodeEvaluator>(dynamic_cast<MatchingNetwork&>(model), dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    refuse_unless(ModelKind::Segmenter, run.model, {{"--out", !wanted.out.empty()}});
    return SupportPredictor(dynamic_cast<MatchingNetwork&>(model), run, wanted);
  }
};

}  // namespace

const Task& few_shot() {
  static const FewShotClassification task;
  return task;
}

}  // namespace halftone::train
