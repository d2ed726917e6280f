// One label for each pixel.
#include "train/tasks/task.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/autograd/loss_kind.h"
#include "data/sources/image_source.h"
#include "train/config/recipe.h"
#include "train/tasks/segmentation/evaluator.h"
#include "train/tasks/segmentation/predictor.h"

namespace halftone::train {
namespace {

using detail::fail;

constexpr double kAuxiliaryWeight = 0.4;

/// DenseNet's published weights have "denselayer1.norm.1.weight", where modules now have "denselayer1.norm1.weight".
std::string without_inner_dot(std::string name) {
  if (name.find(".denselayer") == std::string::npos) return name;
  for (const std::string_view layer : {".norm.", ".conv."}) {
    if (const std::size_t start = name.find(layer); start != std::string::npos) name.erase(start + layer.size() - 1, 1);
  }
  return name;
}

/// The layers that end a ResNet or a DenseNet, which a segmenter has no place for.
bool is_classifier_head(const std::string& name) {
  return name.starts_with("fc.") || name.starts_with("features.norm5.") || name == "classifier.weight" ||
         name == "classifier.bias";
}

class Segmentation final : public Task {
 public:
  Metric metric() const override { return {"miou", "mIoU", "mIoU"}; }
  std::vector<const char*> score_keys() const override {
    return {"samples", "loss", "miou", "pixel_accuracy", "class_iou"};
  }

  DataSplits open(const DataRequest& request) const override {
    DataSplits data = request.is_synthetic() ? synthetic_masks(request) : open_dataset(request.path, request.options);
    if (!data.train.has_masks()) {
      fail(request.path,
           "was read as {}, which has no masks. A segmenter needs Cityscapes, or images beside their masks, as in "
           "train/images and train/masks",
           data.format);
    }
    return data;
  }
  /// Files with masks are always read as RGB. Pretrained backbones need this, and fresh ones do not mind.
  Normalization normalization(const Dataset& /*images*/) const override { return imagenet_normalization(); }

  std::unique_ptr<Module> build(const RunDescription& run) const override {
    return recipe_for(run.model).build_segmenter(
        {.classes = std::ssize(run.class_names), .channels = run.channels, .auxiliary = run.auxiliary});
  }
  StateDict with_own_names(StateDict weights) const override {
    const std::string prefix = weights.contains("conv1.weight") ? "backbone." : "";
    StateDict renamed;
    for (const auto& [name, value] : weights) {
      if (!is_classifier_head(name)) renamed[prefix + without_inner_dot(name)] = value;
    }
    return renamed;
  }
  RunDescription describe(const std::string& model, const StateDict& weights, const std::string& path) const override {
    for (const char* last_bias : {"classifier.4.bias", "head.bias"}) {
      if (!weights.contains(last_bias)) continue;
      const std::int64_t classes = weights.at(last_bias).numel();
      if (classes > kIgnoredLabel) fail(path, "has {} classes; a mask can hold {}", classes, kIgnoredLabel);
      RunDescription run{model, detail::numbered_classes(classes), 3, 0, 0, 0, imagenet_normalization()};
      run.auxiliary = weights.contains("aux_classifier.0.weight");
      return run;
    }
    fail(path, "has no segmenter's head, so it holds no whole {}", model);
  }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const Recipe& /*recipe*/) const override {
    const Tensor& labels = batch[1];
    const auto [out, aux] = dynamic_cast<models::Segmenter&>(model).scores(batch[0]);
    Tensor main = cross_entropy(out, labels, {.ignore_index = kIgnoredLabel});
    if (!aux.defined()) return main;
    Tensor both = main + kAuxiliaryWeight * cross_entropy(aux, labels, {.ignore_index = kIgnoredLabel});
    // Both are means over the same pixels, so the sum is one too, and ranks stay weighted by their counts of them.
    detail::set_loss_kind(both, detail::loss_kind(main));
    return both;
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return std::make_unique<IouEvaluator>(model, dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    return MaskPredictor(model, run, wanted);
  }
};

}  // namespace

const Task& segmentation() {
  static const Segmentation task;
  return task;
}

}  // namespace halftone::train
