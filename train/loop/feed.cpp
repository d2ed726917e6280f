#include "train/loop/feed.h"

#include <halftone/core/ops.h>
#include <halftone/data/episodes.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>

#include "train/tasks/detection/evaluator.h"

namespace halftone::train {
namespace {

using std::int64_t;
using train::step_inputs;

std::vector<Tensor> step_inputs(const Batch& batch) { return {batch.images, batch.labels}; }

template <class Loader>
class LoaderFeed final : public Feed {
 public:
  explicit LoaderFeed(Loader loader) : loader_(std::move(loader)) {}

  std::vector<Tensor> inputs(int64_t step) override {
    if constexpr (std::is_same_v<Loader, EpisodeLoader>) {
      return step_inputs(loader_.batch(step));
    } else {
      return step_inputs(loader_.batch(step / loader_.size(), step % loader_.size()));
    }
  }

 private:
  Loader loader_;
};

class SpeedrunFeed final : public Feed {
 public:
  SpeedrunFeed(const TrainOptions& options, const Dataset& images, const Speedrun& settings, LoaderOptions loading)
      : loader_(images, with_augmentation(std::move(loading), settings)),
        whitened_images_(options.weights.empty() ? std::min(images.size(), Speedrun::kWhitenedImages) : 0),
        set_size_(images.size()),
        whitening_steps_(std::ranges::count(options.frozen_layers, "whiten") > 0 ? 0 : settings.whitening_steps) {}

  std::vector<Tensor> inputs(int64_t step) override {
    const int64_t epoch = step / loader_.size();
    return {loader_.samples(epoch, step % loader_.size()), scalar(epoch)};
  }

  std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) override {
    return step_inputs(loader_.assemble(inputs[0], inputs[1]));
  }

  void prepare(Module& model, int64_t step) override {
    const auto& whiten = dynamic_cast<const Conv2d&>(model.at("whiten"));
    whiten.bias().set_requires_grad(step < whitening_steps_);
    if (step > 0 || whitened_images_ == 0) return;
    // The same on every rank, and evenly spaced, since class folders come sorted by class.
    const Tensor samples = arange(whitened_images_) * (set_size_ / whitened_images_);
    init::whiten_(whiten.weight(), loader_.assemble(samples, scalar(0)).images);
  }

 private:
  static LoaderOptions with_augmentation(LoaderOptions loading, const Speedrun& settings) {
    loading.alternate_flips = loading.reflect = true;
    loading.jitter = settings.jitter;
    loading.resident_bytes = INT64_MAX;
    return loading;
  }
  static Tensor scalar(int64_t value) { return full({}, static_cast<double>(value), {.dtype = DType::Int64}); }

  DataLoader loader_;
  int64_t whitened_images_;
  int64_t set_size_;
  int64_t whitening_steps_;
};

}  // namespace

std::unique_ptr<Feed> make_feed(const TrainOptions& options, const RunConfig& config) {
  const Recipe& recipe = config.recipe;
  const Dataset& images = config.data.train;
  const LoaderOptions loading{.batch_size = recipe.batch_size,
                              .shuffle = true,
                              .drop_last = true,
                              .normalization = config.run.normalization,
                              .flip = recipe.flip,
                              .shift = recipe.shift,
                              .seed = options.seed,
                              .crop = recipe.crop,
                              .cache_bytes = options.cache_bytes};
  switch (recipe.kind) {
    case ModelKind::Classifier:
    case ModelKind::Segmenter:
      if (recipe.speedrun) return std::make_unique<SpeedrunFeed>(options, images, *recipe.speedrun, loading);
      return std::make_unique<LoaderFeed<DataLoader>>(DataLoader(images, loading));
    case ModelKind::FewShot: {
      EpisodeOptions episodes = recipe.few_shot.value_or(FewShot()).training_episodes();
      episodes.batch_size = recipe.batch_size;
      episodes.normalization = config.run.normalization;
      episodes.seed = options.seed;
      return std::make_unique<LoaderFeed<EpisodeLoader>>(EpisodeLoader(images, episodes));
    }
    case ModelKind::Detector:
      return std::make_unique<LoaderFeed<SceneLoader>>(
          SceneLoader(images, config.training_scenes(options, recipe.detector.value_or(Detecting()))));
  }
  __builtin_unreachable();
}

}  // namespace halftone::train
