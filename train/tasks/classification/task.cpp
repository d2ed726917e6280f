// One label for each image.
#include "train/tasks/task.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/layers/loss.h>
#include <halftone/layers/views.h>

#include "data/codecs/image_file.h"
#include "data/sources/image_source.h"
#include "train/config/recipe.h"
#include "train/tasks/classification/accuracy.h"
#include "train/tasks/prediction_input.h"

namespace halftone::train {
namespace {

using detail::fail;

ViewOptions views_for(const RunDescription& run, const ScanOptions& scan) {
  const std::int64_t views = scan.views.value_or(recipe_for(run.model).views);
  return {.flip = views > 1, .shift = views > 2 ? 1 : 0};
}

class AccuracyEvaluator final : public Evaluator {
 public:
  AccuracyEvaluator(Module& model, const Dataset& dataset, const RunDescription& run, const Scoring& scoring)
      : Evaluator(model),
        loader_(dataset, {.batch_size = scoring.batch_size, .normalization = run.normalization}),
        samples_(dataset.size()),
        score_batch_(
            capture([&model, views = views_for(run, scoring.scan)](const Tensor& images, const Tensor& labels) {
              const NoGrad no_grad;
              return loss_and_hits(average_over_views(model, images, views), labels);
            })) {}

 private:
  Record score() override {
    return accuracy_over(loader_.size(), samples_, [&](std::int64_t index) {
      const auto [images, labels] = loader_.batch(0, index);
      return score_batch_(images, labels);
    });
  }

  DataLoader loader_;
  std::int64_t samples_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

Record classify(Module& model, const RunDescription& run, const Predicting& wanted, const std::string& path) {
  const detail::Image image = at_run_size(detail::read_image(path, detail::Reading::Pixels), run, path);
  const Tensor logits = average_over_views(model, as_input(image, run), views_for(run, wanted.scan));
  return likeliest_classes(logits.flatten(), run.class_names, wanted, path);
}

class Classification final : public Task {
 public:
  Metric metric() const override { return {"accuracy", "accuracy", "Accuracy"}; }
  std::vector<const char*> score_keys() const override { return {"samples", "loss", "accuracy"}; }

  DataSplits open(const DataRequest& request) const override {
    DataSplits data = request.is_synthetic() ? synthetic_images(request) : open_dataset(request.path, request.options);
    if (data.train.has_masks()) {
      fail(request.path, "has a mask for each image, so it needs a segmenter such as deeplabv3, and not a classifier");
    }
    if (data.train.has_objects())
      fail(request.path, "has objects in its images, so it needs a detector such as mask_rcnn, and not a classifier");
    return data;
  }

  std::unique_ptr<Module> build(const RunDescription& run) const override {
    return recipe_for(run.model).build({std::ssize(run.class_names), run.channels, run.height, run.width});
  }
  RunDescription describe(const std::string& model, const StateDict& weights, const std::string& path) const override {
    const std::int64_t size = recipe_for(model).image_size;
    if (size == 0) fail(model, "bare weights do not say how its images were prepared. Give the run's folder instead");
    if (!weights.contains("fc.bias")) fail(path, "has no fc.bias, so it holds no whole {}", model);
    return {
        model, detail::numbered_classes(weights.at("fc.bias").numel()), 3, size, size, size, imagenet_normalization()};
  }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const Recipe& recipe) const override {
    return cross_entropy(model(batch[0]), batch[1], {.label_smoothing = recipe.label_smoothing});
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return std::make_unique<AccuracyEvaluator>(model, dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    refuse_unless(ModelKind::Segmenter, run.model, {{"--out", !wanted.out.empty()}});
    return [&model, run, wanted](const std::string& path) { return classify(model, run, wanted, path); };
  }
};

}  // namespace

const Task& classification() {
  static const Classification task;
  return task;
}

}  // namespace halftone::train
