#include "train/setup/options.h"

#include <algorithm>

#include "core/base/check.h"
#include "data/augment/draws.h"
#include "data/sources/image_source.h"
#include "train/hub/hub.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

using detail::fail;

/// The median height and width, so that half of the images need no padding, but no more than segmenters usually see.
Size2d usual_crop(const detail::ImageSource& images) {
  constexpr std::int64_t kLongestSide = 512;
  const auto median = [&](std::int64_t detail::ImageShape::*side) {
    std::vector<std::int64_t> lengths;
    for (std::int64_t i = 0; i < images.size(); ++i) lengths.push_back(images.shape_of(i).*side);
    std::sort(lengths.begin(), lengths.end());
    return std::min(lengths[lengths.size() / 2], kLongestSide);
  };
  return {median(&detail::ImageShape::height), median(&detail::ImageShape::width)};
}

}  // namespace

void take_hub_framing(TrainOptions& options) {
  if (!is_hub_name(options.weights)) return;
  const Recipe& recipe = options.model_recipe();
  const std::optional<AugmentOptions>& framing = hub_model(options.weights).framing;
  if (!framing || recipe.segments() || recipe.detector || recipe.few_shot || recipe.speedrun) return;
  AugmentFlags& flags = options.controls.augment;
  if (!options.image_size) options.image_size = Size2d(framing->height, framing->width);
  if (!flags.center_crop) flags.center_crop = framing->center_crop;
  if (flags.interpolation.empty()) flags.interpolation = framing->bicubic ? "bicubic" : "bilinear";
}

DataRequest data_request(const TrainOptions& options) {
  using enum ModelKind;
  Recipe recipe = options.model_recipe();
  apply_flags(options.few_shot, recipe, recipe.few_shot);
  apply_flags(options.detector, recipe, recipe.detector);
  if (options.recipe == "plain" && !recipe.speedrun && recipe.kind != Segmenter)
    fail("--recipe plain", "is for segmenters and speedrun, not {}", recipe.model);
  refuse_unless({Segmenter}, recipe,
                {{"--recipe cityscapes", options.recipe == "cityscapes"},
                 {"--auxiliary", options.auxiliary},
                 {"--ohem", options.controls.ohem},
                 {"--dice", options.controls.dice},
                 {"--classes", options.classes.has_value()}});
  refuse_unless({Segmenter, Detector}, recipe,
                {{"--void-label", options.void_label.has_value()}, {"--crop", options.crop.has_value()}});
  refuse_unless({Classifier, MultiLabel, Other}, recipe, {{"--recipe imagenet", options.recipe == "imagenet"}});
  refuse_unless({Classifier, Segmenter}, recipe, {{"--class-weights", !options.controls.class_weights.empty()}});
  recipe.chosen_backbone(options.backbone);
  if (options.image_size && (recipe.detector || recipe.segments()))
    fail("--image-size", "is for classifiers. {} takes {}", recipe.model, recipe.detector ? "--min-size" : "--crop");
  if (options.recipe == "finetune" && options.weights.empty())
    fail("--recipe finetune", "needs pretrained --weights to start from");

  if (options.recipe == "imagenet") recipe.use_imagenet();
  DataRequest request{
      options.data,
      {options.image_size ? options.image_size->height : recipe.image_size, options.classes, options.void_label},
      options.crop};
  request.options.skip_unreadable = options.skip_unreadable;
  request.options.label_columns = options.label_columns;
  request.options.instance_masks = recipe.detector && recipe.detector->masks;
  if (!options.crop && options.recipe == "cityscapes") {
    recipe.use_cityscapes();
    request.synthetic_size = Size2d(recipe.crop.height, recipe.crop.width);
  }
  return request;
}

Recipe recipe_with_overrides(const TrainOptions& options, const DataSplits& data) {
  Recipe recipe = options.model_recipe();
  if (recipe.segments() && (options.recipe.empty() ? data.format : options.recipe) == "cityscapes")
    recipe.use_cityscapes();
  if (options.recipe == "imagenet") recipe.use_imagenet();
  // A run whose images grow says so in its settings. One that names no recipe has the plain one.
  if (options.recipe == "growing" || (recipe.speedrun && options.recipe.empty() && !options.resume))
    recipe.use_growing();
  const bool finetunes = options.recipe == "finetune";
  if (finetunes) recipe.use_finetune();
  if (finetunes && recipe.kind == ModelKind::Classifier && recipe.task->takes_loss_options())
    recipe.label_smoothing = 0.1;
  if (!options.optimizer.empty() && options.optimizer != recipe.optimizer_name()) {
    recipe.use(options.optimizer);
    // The usual rates of SGD are for fresh weights, and would wipe out pretrained ones.
    if (finetunes && recipe.method == Method::Sgd) recipe.lr = std::min(recipe.lr, 0.01);
  }
  if (options.epochs) recipe.steps = 0;
  recipe.steps = options.steps.value_or(recipe.steps);
  recipe.epochs = options.epochs.value_or(recipe.epochs);
  recipe.batch_size = options.batch_size.value_or(recipe.batch_size);
  if (options.image_size) recipe.image_size = options.image_size->height;
  recipe.lr = options.lr.value_or(recipe.lr);
  if (recipe.backbone_share) recipe.backbone_lr = recipe.lr * *recipe.backbone_share;
  apply_flags(options.few_shot, recipe, recipe.few_shot);
  if (recipe.few_shot) recipe.few_shot->drawings = data.format == "omniglot";
  apply_flags(options.detector, recipe, recipe.detector);
  if (recipe.detector) recipe.detector->frozen = !options.weights.empty() && !options.detector.train_backbone;
  const bool has_mixed_sizes = data.train.size() > 0 && data.train.height() == 0;
  if (options.crop || (recipe.segments() && recipe.crop.height == 0 && has_mixed_sizes)) {
    const Size2d crop = options.crop ? *options.crop : usual_crop(*detail::ImageSource::of(data.train));
    recipe.crop.height = crop.height;
    recipe.crop.width = crop.width;
  }
  return recipe;
}

void apply_controls(const Controls& controls, Recipe& recipe) {
  recipe.weight_decay = controls.weight_decay.value_or(recipe.weight_decay);
  if (!controls.decay_on.empty()) recipe.decays_vectors = controls.decay_on == "all";
  if (!controls.schedule.empty()) recipe.schedule = controls.schedule;
  if (controls.warmup) recipe.warmup = controls.warmup;
  if (controls.backbone_lr) recipe.backbone_lr = controls.backbone_lr;
  recipe.accumulate = controls.accumulate.value_or(recipe.accumulate);
  recipe.clip = controls.clip.value_or(recipe.clip);
  recipe.label_smoothing = controls.label_smoothing.value_or(recipe.label_smoothing);
  recipe.ohem = controls.ohem;
  recipe.dice = controls.dice;
  if (recipe.ohem && (recipe.label_smoothing != 0 || !controls.class_weights.empty()))
    fail("--ohem", "takes neither --label-smoothing nor --class-weights");
  if ((recipe.ohem || recipe.dice) && !recipe.task->takes_loss_options())
    fail(recipe.ohem ? "--ohem" : "--dice", "is for the usual loss, and {} has another", recipe.model);
  apply_flags(controls.augment, recipe);
  if (controls.no_flip) {
    recipe.flip = false;
    recipe.views = 1;  // All the other views include the mirror image.
  }
  if (recipe.method == Method::Muon && (recipe.weight_decay != 0 || !recipe.decays_vectors || recipe.backbone_lr)) {
    fail(recipe.model,
         "its Muon recipe takes no --weight-decay, --decay-on or --backbone-lr. Choose another --optimizer");
  }
  if (!recipe.task->takes_loss_options() && (recipe.label_smoothing != 0 || !controls.class_weights.empty())) {
    fail(recipe.label_smoothing != 0 ? "--label-smoothing" : "--class-weights",
         "is for the usual cross-entropy, and {} has another loss", recipe.model);
  }
}

bool has_augmentation(const Recipe& recipe) { return detail::augments(recipe.augment) || !recipe.grow.empty(); }

bool has_augmentation(const TrainOptions& options) try {
  Recipe recipe = recipe_with_overrides(options, {});
  apply_controls(options.controls, recipe);
  return has_augmentation(recipe) || (options.image_size && options.image_size->height != options.image_size->width);
} catch (const Error&) {
  return false;
}

}  // namespace halftone::train
