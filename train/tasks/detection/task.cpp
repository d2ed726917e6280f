// A box, a class and perhaps a mask for each object.
#include "train/tasks/task.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>
#include <halftone/layers/resize.h>

#include "data/loading/scene_sampler.h"
#include "train/tasks/detection/evaluator.h"
#include "train/tasks/detection/predictor.h"
#include "train/tasks/head.h"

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

SceneOptions training_scenes(const Feeding& feeding) {
  SceneOptions scenes = settings_in(feeding.run).scenes(feeding.run.normalization);
  scenes.batch_size = feeding.recipe.batch_size;
  scenes.shuffle = true;
  scenes.flip = feeding.recipe.flip;
  scenes.seed = feeding.seed;
  scenes.cache_bytes = feeding.cache_bytes;
  scenes.crop = feeding.recipe.crop;
  return scenes;
}

class SceneFeed final : public Feed {
 public:
  explicit SceneFeed(const Feeding& feeding) : loader_(feeding.data, training_scenes(feeding)) {}

  std::vector<Tensor> inputs(std::int64_t epoch, std::int64_t index) override {
    return step_inputs(loader_.batch(epoch, index % loader_.size()));
  }

 private:
  SceneLoader loader_;
};

class Detection final : public TaskImpl {
 public:
  Headline headline() const override { return {"box_ap", "box AP"}; }

  DataSplits open(const DataRequest& request) const override {
    DataRequest own = request;
    own.options.objects = true;
    return request.is_synthetic() ? synthetic_scenes() : own.open();
  }
  void check(const DataSplits& data, const std::string& path) const override {
    if (!data.train.has_objects()) fail(path, "has no objects to detect");
  }
  Normalization normalization(const Dataset& /*images*/) const override { return imagenet_normalization(); }

  StateDict with_own_names(StateDict weights, const Module& model) const override {
    const std::set<std::string> own = tensor_names(model);
    const bool is_bare_backbone = weights.contains("conv1.weight") && own.contains("backbone.body.conv1.weight");
    StateDict renamed;
    for (const auto& [name, value] : weights) {
      if (own.contains(name) && !is_bare_backbone) {
        renamed[name] = value;
      } else if (!name.starts_with("fc.")) {
        renamed[(is_bare_backbone ? "backbone.body." : "") + with_nested_layers(name)] = value;
      }
    }
    return renamed;
  }
  RunDescription describe(const Recipe& recipe, const StateDict& weights, const std::string& path) const override {
    auto bias = weights.find("roi_heads.box_predictor.cls_score.bias");
    if (bias == weights.end()) bias = weights.find("roi_heads.box_predictor.0.cls_score.bias");
    if (bias == weights.end()) fail(path, "has no detector's heads, so it holds no whole {}", recipe.model);
    RunDescription run{
        recipe.model, detail::numbered_classes(bias->second.numel()), 3, 0, 0, 0, imagenet_normalization()};
    run.detector = recipe.detector;
    return run;
  }

  std::int64_t batches(const Feeding& feeding) const override {
    return detail::SceneSampler(feeding.data, training_scenes(feeding)).batches();
  }
  std::unique_ptr<Feed> feed(const Feeding& feeding) const override { return std::make_unique<SceneFeed>(feeding); }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& /*options*/) const override {
    const Tensor total = dynamic_cast<Detector&>(model).losses(batch[0], batch[1], objects_in(batch)).total();
    // Its parts are means over different things, so ranks are weighted by their images.
    return as_mean(total, batch.front().size(0));
  }
  bool takes_loss_options() const override { return false; }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return precision_evaluator(dynamic_cast<Detector&>(model), dataset, settings_in(run), run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    return one_at_a_time(ObjectPredictor(dynamic_cast<Detector&>(model), settings_in(run), run, wanted));
  }

  std::vector<Tensor> outputs(Module& model, const Tensor& images) const override {
    constexpr std::int64_t kCoarsestStride = 32;
    const auto padding = [&](std::int64_t dim) {
      return (kCoarsestStride - images.size(dim) % kCoarsestStride) % kCoarsestStride;
    };
    const auto side = [&](std::int64_t dim) {
      return full({images.size(0)}, images.size(dim), {.device = images.device()});
    };
    const models::Detections found = dynamic_cast<Detector&>(model).detect(pad(images, {0, padding(3), 0, padding(2)}),
                                                                           stack({side(2), side(3)}, 1));
    std::vector<Tensor> all{found.boxes, found.scores, found.labels, found.counts};
    if (found.masks.defined()) all.push_back(found.masks);
    return all;
  }
  std::vector<std::string> output_names(const RunDescription& run) const override {
    std::vector<std::string> names{"boxes", "scores", "labels", "counts"};
    if (settings_in(run).masks) names.emplace_back("masks");
    return names;
  }
};

}  // namespace

std::shared_ptr<const TaskImpl> detection() { return std::make_shared<Detection>(); }

}  // namespace halftone::train
