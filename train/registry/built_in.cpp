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
  return [build](const DataShape& data) { return build({data.classes, data.channels, data.auxiliary}); };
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
  register_classifier("resnet50", classifier(models::resnet50), imagenet);
  register_recipe(speedrun_recipe());

  const RecipeOptions streets{.batch_size = 8, .epochs = 30, .flip = true};
  register_segmenter("deeplabv3", segmenter(models::deeplabv3), streets);
  register_segmenter("densenet121_seg", segmenter(models::densenet121_seg), streets);
  register_recipe(matching_recipe());

  const RecipeOptions coco{.batch_size = 2, .epochs = 26, .flip = true};
  register_detector("faster_rcnn", models::faster_rcnn, false, coco);
  register_detector("mask_rcnn", models::mask_rcnn, true, coco);
  register_detector("mask_rcnn_x152", models::mask_rcnn_x152, true, {.batch_size = 1, .epochs = 26, .flip = true});
}

}  // namespace halftone::train
