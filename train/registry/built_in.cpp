// The reference models and their recipes.
#include <halftone/models/matching.h>

#include "train/registry/registry.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

ModelBuilder classifier(std::unique_ptr<Module> (*build)(const models::ClassifierOptions&)) {
  return [build](const DataShape& data) { return build({data.classes, data.channels, data.height, data.width}); };
}

ModelBuilder segmenter(std::unique_ptr<models::Segmenter> (*build)(const models::SegmenterOptions&)) {
  return [build](const DataShape& data) { return build({data.classes, data.channels, data.auxiliary, data.backbone}); };
}

/// It has an optimizer and a feed of its own, which docs/speedrun.md describes.
Recipe speedrun_recipe() {
  Recipe recipe = recipe_from("speedrun", {}, TaskKind::Classification,
                              {.lr = 0.21, .batch_size = 1536, .epochs = 8, .flip = true, .shift = 2});
  recipe.make = [](const RunDescription& run) { return classifier(models::speedrun)(run.shape()); };
  recipe.method = Method::Muon;
  recipe.loss_scale = Speedrun::kLossScale;
  recipe.label_smoothing = 0.1;
  recipe.views = 6;
  recipe.speedrun = Speedrun();
  return recipe;
}

Recipe segformer_recipe(const std::string& name, const ModelBuilder& build) {
  Recipe recipe = recipe_from(
      name, {}, TaskKind::Segmentation,
      {.optimizer = "adamw", .lr = 6e-4, .batch_size = 8, .epochs = 60, .flip = true, .decay_on = "weights"});
  recipe.make = [build](const RunDescription& run) { return build(run.shape()); };
  recipe.backbone_prefixes = {"stages."};
  recipe.own_cityscapes = [](Recipe& published) {
    published.backbone_share = 0.1;
    published.steps = 160'000;
    published.warmup_share = 1500.0 / 160'000;
    published.crop.height = 1024;
  };
  return recipe;
}

Recipe matching_recipe() {
  const auto make = [](const RunDescription& run) -> std::unique_ptr<Module> {
    if (!run.few_shot) detail::fail(run.model, "the run does not say what its episodes are");
    return std::make_unique<models::MatchingNetwork>(
        models::MatchingOptions{run.channels, run.height, run.width, run.few_shot->attention_steps});
  };
  return {.model = "matching",
          .kind = ModelKind::FewShot,
          .task = few_shot(),
          .make = make,
          .batch_size = 32,
          .epochs = 4,
          .image_size = 28,
          .few_shot = FewShot()};
}

/// The last two have DeiT's recipe, which ConvNeXt's paper took over.
void register_modern_classifiers() {
  RecipeOptions mobile{.optimizer = "sgd",
                       .lr = 0.05,
                       .weight_decay = 4e-5,
                       .batch_size = 256,
                       .epochs = 150,
                       .flip = true,
                       .image_size = 224,
                       .augment = {.min_area = 0.08, .center_crop = 0.875},
                       .schedule = "cosine",
                       .decay_on = "weights"};
  register_classifier("mobilenet_v2", classifier(models::mobilenet_v2), mobile);
  mobile.lr = 0.1;
  mobile.label_smoothing = 0.1;
  mobile.augment.policy = AugmentPolicy::Trivial;
  register_classifier("efficientnet_b0", classifier(models::efficientnet_b0), mobile);

  RecipeOptions deit{.optimizer = "adamw",
                     .lr = 5e-4,
                     .weight_decay = 0.05,
                     .batch_size = 256,
                     .epochs = 300,
                     .flip = true,
                     .image_size = 224,
                     .augment = {.min_area = 0.08,
                                 .center_crop = 0.875,
                                 .policy = AugmentPolicy::Rand,
                                 .erase = 0.25,
                                 .mixup = 0.8,
                                 .cutmix = 1},
                     .schedule = "cosine",
                     .decay_on = "weights",
                     .label_smoothing = 0.1};
  register_classifier("convnext_tiny", classifier(models::convnext_tiny), deit);
  deit.lr = 2.5e-4;
  deit.clip = 1;
  register_classifier("vit_small", classifier(models::vit_small), deit);
}

}  // namespace

void register_built_in_models() {
  register_classifier("small_cnn", classifier(models::small_cnn), {.batch_size = 1024});
  register_classifier("resnet8", classifier(models::resnet8), {.optimizer = "sgd", .epochs = 1});
  register_classifier("resnet20", classifier(models::resnet20),
                      {.optimizer = "sgd", .batch_size = 128, .epochs = 60, .flip = true, .shift = 4});
  register_classifier("resnet18_cifar", classifier(models::resnet18_cifar),
                      {.optimizer = "sgd", .lr = 0.2, .batch_size = 512, .epochs = 30, .flip = true, .shift = 4});
  const RecipeOptions imagenet{.optimizer = "sgd",
                               .weight_decay = 1e-4,
                               .batch_size = 256,
                               .epochs = 90,
                               .flip = true,
                               .shift = 16,
                               .image_size = 224};
  register_classifier("resnet18", classifier(models::resnet18), imagenet);
  register_classifier("resnet34", classifier(models::resnet34), imagenet);
  register_classifier("resnet50", classifier(models::resnet50), imagenet);
  register_classifier("resnet101", classifier(models::resnet101), imagenet);
  register_classifier("resnet152", classifier(models::resnet152), imagenet);
  register_classifier("resnext50_32x4d", classifier(models::resnext50_32x4d), imagenet);
  register_classifier(
      "wide_resnet28_10", classifier(models::wide_resnet28_10),
      {.optimizer = "sgd", .batch_size = 128, .epochs = 200, .flip = true, .shift = 4, .schedule = "cosine"});
  register_modern_classifiers();
  register_recipe(speedrun_recipe());

  const std::vector<std::string> resnets{"resnet50",  "resnet18",  "resnet34",
                                         "resnet101", "resnet152", "resnext50_32x4d"};
  const RecipeOptions streets{.batch_size = 8, .epochs = 30, .flip = true, .backbones = resnets};
  register_segmenter("deeplabv3", segmenter(models::deeplabv3), streets);
  register_segmenter("deeplabv3plus", segmenter(models::deeplabv3plus), streets);
  register_segmenter("densenet121_seg", segmenter(models::densenet121_seg),
                     {.batch_size = 8, .epochs = 30, .flip = true});
  register_recipe(segformer_recipe("segformer_b0", segmenter(models::segformer_b0)));
  register_recipe(segformer_recipe("segformer_b2", segmenter(models::segformer_b2)));
  register_recipe(matching_recipe());

  const RecipeOptions coco{.batch_size = 2, .epochs = 26, .flip = true, .backbones = resnets};
  register_detector("faster_rcnn", models::faster_rcnn, false, coco);
  register_detector("mask_rcnn", models::mask_rcnn, true, coco);
  const RecipeOptions large{.batch_size = 1, .epochs = 26, .flip = true};
  register_detector("mask_rcnn_x152", models::mask_rcnn_x152, true, large);
  register_detector("cascade_mask_rcnn_x152", models::cascade_mask_rcnn_x152, true, large);
}

std::vector<std::string> known_weights_for(const std::string& model) {
  static const std::map<std::string, const char*> in_timm{{"resnet18", "resnet18.a1_in1k"},
                                                          {"resnet34", "resnet34.a1_in1k"},
                                                          {"resnet50", "resnet50.a1_in1k"},
                                                          {"resnet101", "resnet101.a1_in1k"},
                                                          {"resnet152", "resnet152.a1_in1k"},
                                                          {"resnext50_32x4d", "resnext50_32x4d.a1_in1k"},
                                                          {"mobilenet_v2", "mobilenetv2_100.ra_in1k"},
                                                          {"efficientnet_b0", "efficientnet_b0.ra_in1k"},
                                                          {"convnext_tiny", "convnext_tiny.fb_in1k"},
                                                          {"vit_small", "vit_small_patch16_224.augreg_in21k_ft_in1k"},
                                                          {"densenet121_seg", "densenet121.tv_in1k"}};
  const std::vector<std::string>& backbones = recipe_for(model).backbones;
  const auto found = in_timm.find(backbones.empty() ? model : backbones.front());
  return found == in_timm.end() ? std::vector<std::string>() : std::vector{std::string("hf:timm/") + found->second};
}

}  // namespace halftone::train
