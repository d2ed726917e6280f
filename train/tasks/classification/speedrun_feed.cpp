#include <halftone/core/ops.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/resize.h>

#include "train/tasks/feed.h"

namespace halftone::train {
namespace {

using std::int64_t;

class SpeedrunFeed final : public Feed {
 public:
  SpeedrunFeed(const Feeding& feeding, const Speedrun& settings)
      : loader_(feeding.data, with_augmentation(feeding.loader_options(), settings)),
        whitened_images_(feeding.is_pretrained ? 0 : std::min(feeding.data.size(), Speedrun::kWhitenedImages)),
        set_size_(feeding.data.size()),
        whitening_steps_(std::ranges::count(feeding.frozen_layers, "whiten") > 0 ? 0 : settings.whitening_steps),
        accumulate_(feeding.recipe.accumulate) {
    constexpr int64_t kLeastSide = 9;  // That the network takes.
    const Shape full = feeding.run.shape().input;
    for (const Speedrun::Stage& stage : settings.growth) {
      const auto shrunk = [&](int64_t side) {
        return std::max<int64_t>(std::llround(stage.scale * static_cast<double>(side)), kLeastSide);
      };
      stages_.push_back(
          {std::llround(stage.until * static_cast<double>(feeding.steps)), {shrunk(full[1]), shrunk(full[2])}});
    }
  }

  std::vector<Tensor> inputs(int64_t epoch, int64_t index) override {
    std::vector all{loader_.samples(epoch, index % loader_.size()), scalar(epoch)};
    const int64_t step = epoch * (loader_.size() / accumulate_) + index / accumulate_;
    const auto stage = std::ranges::find_if(stages_, [step](const Stage& each) { return step < each.end; });
    // An empty tensor carries the size in its shape, so that each size has a plan of its own.
    if (stage != stages_.end()) all.push_back(empty({0, stage->size.height, stage->size.width}));
    return all;
  }
  std::vector<int64_t> warm_up_steps() const override {
    std::vector steps{int64_t{0}, whitening_steps_};
    for (const Stage& stage : stages_) steps.push_back(stage.end);
    return steps;
  }

  std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) override {
    const auto [images, labels] = loader_.assemble(inputs[0], inputs[1]);
    if (inputs.size() == 2) return {images, labels};
    return {interpolate(images, {inputs[2].size(1), inputs[2].size(2)}, {.mode = Interpolation::Bilinear}), labels};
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
  struct Stage {
    int64_t end;  ///< The first step after it.
    Size2d size;
  };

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
  int64_t accumulate_;
  std::vector<Stage> stages_;
};

}  // namespace

std::unique_ptr<Feed> speedrun_feed(const Feeding& feeding, const Speedrun& settings) {
  return std::make_unique<SpeedrunFeed>(feeding, settings);
}

}  // namespace halftone::train
