// One label for each image.
#include "train/task.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/collective.h"
#include "data/image_file.h"
#include "data/image_source.h"
#include "data/resize.h"
#include "train/prediction_input.h"
#include "train/recipe.h"

namespace halftone::train {
namespace {

using detail::fail;

class AccuracyEvaluator final : public Evaluator {
 public:
  AccuracyEvaluator(Module& model, const Dataset& dataset, const Normalization& normalization, std::int64_t batch_size)
      : Evaluator(model),
        loader_(dataset, {.batch_size = batch_size, .normalization = normalization}),
        samples_(dataset.size()),
        score_batch_(capture([&model](const Tensor& images, const Tensor& labels) {
          const NoGrad no_grad;
          const Tensor logits = model(images);
          return stack(
              {cross_entropy(logits, labels, {.reduction = Reduction::Sum}), sum(argmax(logits, 1) == labels)});
        })) {}

 private:
  Record score() override {
    // The ranks take whole batches in turn, so the sums are the same whatever their number.
    const Tensor table = zeros({loader_.size(), 2});
    for (std::int64_t index = detail::joined_rank(); index < loader_.size(); index += detail::joined_size()) {
      const auto [images, labels] = loader_.batch(0, index);
      table.select(0, index).copy_(score_batch_(images, labels));
    }
    if (detail::world() != nullptr) detail::sum_over(*detail::world(), "the scores", table, table);

    // Added on the host, where doubles count any number of samples exactly.
    const std::vector<double> sums = table.to_vector<double>();
    double loss = 0;
    double correct = 0;
    for (std::size_t i = 0; i < sums.size(); i += 2) {
      loss += sums[i];
      correct += sums[i + 1];
    }
    const auto samples = static_cast<double>(samples_);
    return {
        {"samples", samples_}, {"loss", rounded(loss / samples, 6)}, {"accuracy", rounded(100 * correct / samples, 4)}};
  }

  DataLoader loader_;
  std::int64_t samples_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

void refuse_scan(const std::string& model, const ScanOptions& scan) {
  refuse_for_classifier(model, {{"--window", scan.window.has_value()},
                                {"--stride", scan.stride.has_value()},
                                {"--scales", !scan.scales.empty()},
                                {"--flip", scan.flip}});
}

Record classify(Module& model, const RunDescription& run, const Predicting& wanted, const std::string& path) {
  detail::Image image = detail::read_image(path, detail::Reading::Pixels);
  if (image.shape.height != run.height || image.shape.width != run.width) {
    if (run.height != run.width)
      fail(path, "is {}, but the run takes {}x{} pixels", image.shape.text(), run.height, run.width);
    image = detail::resize_and_crop(image, run.height);
  }
  const Tensor logits = model(as_input(image, run)).flatten();
  require_finite(logits, path);
  const TopK best = topk(softmax(logits, 0), std::min(wanted.top, logits.numel()));
  const std::vector<double> shares = best.values.to_vector<double>();
  Record classes = Record::array();
  for (const std::int64_t index : best.indices.to_vector<std::int64_t>()) {
    classes.push_back(
        {{"class", run.class_names[index]}, {"index", index}, {"score", rounded(100 * shares[classes.size()], 4)}});
  }
  Record record{{"classes", classes}};
  if (wanted.logits) record["logits"] = logits.to_vector<double>();
  return record;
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
    return data;
  }
  Normalization normalization(const Dataset& images) const override { return measure_normalization(images); }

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

  Tensor loss(Module& model, const Tensor& images, const Tensor& labels) const override {
    return cross_entropy(model(images), labels);
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    refuse_scan(run.model, scoring.scan);
    return std::make_unique<AccuracyEvaluator>(model, dataset, run.normalization, scoring.batch_size);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    refuse_scan(run.model, wanted.scan);
    refuse_for_classifier(run.model, {{"--out", !wanted.out.empty()}});
    return [&model, run, wanted](const std::string& path) { return classify(model, run, wanted, path); };
  }
};

}  // namespace

const Task& classification() {
  static const Classification task;
  return task;
}

}  // namespace halftone::train
