#include <halftone/core/ops.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>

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
        whitening_steps_(std::ranges::count(feeding.frozen_layers, "whiten") > 0 ? 0 : settings.whitening_steps) {}

  std::vector<Tensor> inputs(int64_t epoch, int64_t index) override {
    return {loader_.samples(epoch, index % loader_.size()), scalar(epoch)};
  }
  std::vector<int64_t> warm_up_steps() const override { return {0, whitening_steps_}; }

  std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) override {
    const auto [images, labels] = loader_.assemble(inputs[0], inputs[1]);
    return {images, labels};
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

std::unique_ptr<Feed> speedrun_feed(const Feeding& feeding, const Speedrun& settings) {
  return std::make_unique<SpeedrunFeed>(feeding, settings);
}

}  // namespace halftone::train
