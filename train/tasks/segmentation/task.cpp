// One label for each pixel.
#include "train/tasks/task.h"

#include <fmt/ranges.h>
#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/autograd/loss_kind.h"
#include "train/tasks/head.h"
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

class Segmentation final : public TaskImpl {
 public:
  Headline headline() const override { return {"miou", "mIoU"}; }

  DataSplits open(const DataRequest& request) const override {
    return request.is_synthetic() ? synthetic_masks(request) : request.open();
  }
  void check(const DataSplits& data, const std::string& path) const override {
    for (const Dataset& split : {data.train, data.val, data.test}) {
      if (split.size() == 0 || split.has_masks()) continue;
      fail(path,
           "{}has no masks. A segmenter needs Cityscapes, Pascal VOC's masks, or images beside their masks, as in "
           "train/images and "
           "train/masks",
           data.format.empty() ? "" : fmt::format("was read as {}, which ", data.format));
    }
  }
  /// Files with masks are always read as RGB. Pretrained backbones need this, and fresh ones do not mind.
  Normalization normalization(const Dataset& images) const override {
    return images.channels() == 3 ? imagenet_normalization() : measure_normalization(images);
  }

  StateDict with_own_names(StateDict weights, const Module& model) const override {
    weights = TaskImpl::with_own_names(std::move(weights), model);
    const std::set<std::string> own = tensor_names(model);
    const bool is_bare_backbone = weights.contains("conv1.weight") && own.contains("backbone.conv1.weight");
    StateDict renamed;
    for (const auto& [name, value] : weights) {
      if (own.contains(name) && !is_bare_backbone) {
        renamed[name] = value;
      } else if (!is_classifier_head(name)) {
        renamed[(is_bare_backbone ? "backbone." : "") + without_inner_dot(name)] = value;
      }
    }
    return renamed;
  }
  RunDescription describe(const Recipe& recipe, const StateDict& weights, const std::string& path) const override {
    RunDescription run{recipe.model, {}, 3, 0, 0, 0, imagenet_normalization()};
    run.class_names = classes_in(recipe, run, weights, path);
    if (std::ssize(run.class_names) > kIgnoredLabel)
      fail(path, "has {} classes; a mask can hold {}", run.class_names.size(), kIgnoredLabel);
    run.auxiliary = weights.contains("aux_classifier.0.weight");
    return run;
  }

  void check_output(const Tensor& output, const Tensor& inputs, const LossOptions& options) const override {
    const Shape wanted{inputs.size(0), options.classes, inputs.size(2), inputs.size(3)};
    if (options.classes > 0 && output.shape() != wanted) {
      detail::fail(options.model, "gives {} for the images {}, and a segmenter must give {}", output.shape(),
                   inputs.shape(), wanted);
    }
  }
  Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& options) const override {
    auto* segmenter = dynamic_cast<models::Segmenter*>(&model);
    const auto [out, aux] =
        segmenter != nullptr ? segmenter->scores(batch[0]) : models::Segmenter::Scores{model(batch[0]), {}};
    check_output(out, batch[0], options);
    const auto pixel_loss = [&](const Tensor& scores) {
      return options.ohem
                 ? ohem_cross_entropy(scores, batch[1], {.ignore_index = kIgnoredLabel})
                 : cross_entropy(scores, batch[1], {options.class_weights, kIgnoredLabel, options.label_smoothing});
    };
    const Tensor main = pixel_loss(out);
    Tensor all = main;
    if (options.dice) all = all + dice_loss(out, batch[1], {.ignore_index = kIgnoredLabel});
    if (aux.defined()) all = all + kAuxiliaryWeight * pixel_loss(aux);
    // Ranks and micro-batches stay weighted by their counts of the main loss's pixels.
    if (!all.is_same(main)) detail::set_loss_kind(all, detail::loss_kind(main));
    return all;
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return std::make_unique<IouEvaluator>(model, dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    return one_at_a_time(MaskPredictor(model, run, wanted));
  }
};

}  // namespace

std::shared_ptr<const TaskImpl> segmentation() { return std::make_shared<Segmentation>(); }

}  // namespace halftone::train
