// A box, a class and perhaps a mask for each object.
#include "train/tasks/task.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "train/config/recipe.h"
#include "train/tasks/detection/evaluator.h"
#include "train/tasks/detection/predictor.h"

namespace halftone::train {
namespace {

using detail::fail;
using models::Detector;

const Detecting& settings_in(const RunDescription& run) {
  if (!run.detector) fail(run.model, "the run does not say how its images are scaled");
  return *run.detector;
}

/// torchvision's first COCO weights are from before these layers were put inside Sequentials.
std::string with_nested_layers(const std::string& name) {
  const std::size_t last_dot = name.rfind('.');
  if (last_dot == std::string::npos) return name;
  const std::string layer = name.substr(0, last_dot);
  const std::string tensor = name.substr(last_dot);
  if (layer == "rpn.head.conv") return layer + ".0.0" + tensor;
  for (int i = 0; i < 4; ++i) {
    if (layer == fmt::format("roi_heads.mask_head.mask_fcn{}", i + 1))
      return fmt::format("roi_heads.mask_head.{}.0{}", i, tensor);
    for (const char* blocks : {"inner", "layer"}) {
      if (layer == fmt::format("backbone.fpn.{}_blocks.{}", blocks, i)) return fmt::format("{}.0{}", layer, tensor);
    }
  }
  return name;
}

class Detection final : public Task {
 public:
  explicit Detection(bool has_masks) : has_masks_(has_masks) {}

  Metric metric() const override { return {"box_ap", "box AP", "Box AP"}; }
  std::vector<const char*> score_keys() const override {
    std::vector keys{"samples",  "loss",         "box_ap",        "box_ap50",
                     "box_ap75", "box_ap_small", "box_ap_medium", "box_ap_large"};
    if (has_masks_) {
      keys.insert(keys.end(),
                  {"mask_ap", "mask_ap50", "mask_ap75", "mask_ap_small", "mask_ap_medium", "mask_ap_large"});
    }
    return keys;
  }

  DataSplits open(const DataRequest& request) const override {
    DatasetOptions options = request.options;
    options.objects = true;
    return request.is_synthetic() ? synthetic_scenes() : open_dataset(request.path, options);
  }
  Normalization normalization(const Dataset& /*images*/) const override { return imagenet_normalization(); }

  std::unique_ptr<Module> build(const RunDescription& run) const override {
    const Detecting& settings = settings_in(run);
    return recipe_for(run.model).build_detector({.classes = std::ssize(run.class_names),
                                                 .frozen_norms = settings.frozen,
                                                 .frozen_stages = settings.frozen ? 2 : 0,
                                                 .training_proposals = 2 * settings.proposals,
                                                 .proposals = settings.proposals,
                                                 .box_samples = settings.box_samples,
                                                 .detections = settings.detections});
  }
  StateDict with_own_names(StateDict weights) const override {
    const std::string prefix = weights.contains("conv1.weight") ? "backbone.body." : "";
    StateDict renamed;
    for (const auto& [name, value] : weights) {
      if (!name.starts_with("fc.")) renamed[prefix + with_nested_layers(name)] = value;
    }
    return renamed;
  }
  RunDescription describe(const std::string& model, const StateDict& weights, const std::string& path) const override {
    const auto bias = weights.find("roi_heads.box_predictor.cls_score.bias");
    if (bias == weights.end()) fail(path, "has no detector's heads, so it holds no whole {}", model);
    RunDescription run{model, detail::numbered_classes(bias->second.numel()), 3, 0, 0, 0, imagenet_normalization()};
    run.detector = recipe_for(model).detector;
    return run;
  }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const Recipe& /*recipe*/) const override {
    const Tensor total = losses_on(dynamic_cast<Detector&>(model), batch).total();
    // Its parts are means over different things, so ranks are weighted by their images.
    return as_mean(total, batch.front().size(0));
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return precision_evaluator(dynamic_cast<Detector&>(model), dataset, settings_in(run), run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    if (wanted.logits) fail("--logits", "is for classifiers, and {} is a detector", run.model);
    return ObjectPredictor(dynamic_cast<Detector&>(model), settings_in(run), run, wanted);
  }

 private:
  bool has_masks_;
};

}  // namespace

const Task& detection(bool has_masks) {
  static const Detection of_boxes(false);
  static const Detection of_masks(true);
  return has_masks ? of_masks : of_boxes;
}

}  // namespace halftone::train
