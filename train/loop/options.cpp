#include "train/loop/options.h"

#include <algorithm>
#include <filesystem>

#include "core/base/check.h"
#include "data/sources/image_source.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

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

DataRequest data_request(const TrainOptions& options) {
  Recipe recipe = recipe_for(options.model);
  apply_flags(options.few_shot, options.model, recipe.few_shot);
  apply_flags(options.detector, options.model, recipe.detector);
  DataRequest request{options.data,
                      {options.image_size.value_or(recipe.image_size), options.classes, options.void_label}};
  if (recipe.detector && options.image_size)
    detail::fail("--image-size", "is for classifiers. {} takes --min-size", options.model);
  if (!recipe.segments()) {
    refuse_unless(ModelKind::Segmenter, options.model,
                  {{"--recipe", !options.recipe.empty()},
                   {"--crop", options.crop.has_value()},
                   {"--auxiliary", options.auxiliary},
                   {"--classes", options.classes.has_value()},
                   {"--void-label", options.void_label && !recipe.detector},
                   {"--cache", options.cache_bytes && !recipe.detector}});
    return request;
  }
  if (options.image_size) detail::fail("--image-size", "is for classifiers. {} takes --crop", options.model);
  request.synthetic_size = options.crop;
  if (!options.crop && options.recipe == "cityscapes") {
    recipe.use_cityscapes();
    request.synthetic_size = Size2d(recipe.crop.height, recipe.crop.width);
  }
  return request;
}

Recipe recipe_with_overrides(const TrainOptions& options, const DataSplits& data) {
  Recipe recipe = recipe_for(options.model);
  if (recipe.segments() && (options.recipe.empty() ? data.format : options.recipe) == "cityscapes")
    recipe.use_cityscapes();
  for (const Method method : {Method::Sgd, Method::Adam, Method::Muon}) {
    if (options.optimizer == name_of(method)) recipe.use(method);
  }
  if (options.epochs) recipe.steps = 0;
  recipe.steps = options.steps.value_or(recipe.steps);
  recipe.epochs = options.epochs.value_or(recipe.epochs);
  recipe.batch_size = options.batch_size.value_or(recipe.batch_size);
  recipe.image_size = options.image_size.value_or(recipe.image_size);
  recipe.lr = options.lr.value_or(recipe.lr);
  recipe.auxiliary = options.auxiliary;
  apply_flags(options.few_shot, options.model, recipe.few_shot);
  if (recipe.few_shot) recipe.few_shot->drawings = data.format == "omniglot";
  apply_flags(options.detector, options.model, recipe.detector);
  if (recipe.detector) recipe.detector->frozen = !options.weights.empty() && !options.detector.train_backbone;
  if (options.crop || (recipe.segments() && recipe.crop.height == 0 && data.train.height() == 0)) {
    const Size2d crop = options.crop ? *options.crop : usual_crop(*detail::ImageSource::of(data.train));
    recipe.crop.height = crop.height;
    recipe.crop.width = crop.width;
  }
  return recipe;
}

Record settings_of(const TrainOptions& options, const Recipe& recipe, std::int64_t steps) {
  // So that the run resumes from any working folder.
  const auto absolute = [](const std::string& path) { return std::filesystem::absolute(path).string(); };
  const Execution& execution = options.execution;
  Record settings{{"model", recipe.model},
                  {"data", options.data == "synthetic" ? options.data : absolute(options.data)},
                  {"steps", steps},
                  {"batch-size", recipe.batch_size},
                  {"optimizer", name_of(recipe.method)},
                  {"lr", recipe.lr},
                  {"seed", options.seed},
                  {"ema", options.ema},
                  {"freeze", options.frozen_layers},
                  {"amp", name_of(execution.level)},
                  {"dtype", halftone::name_of(execution.half)},
                  {"tf32", execution.tf32},
                  {"conv", name_of(execution.conv_kernels)},
                  {"memory", name_of(execution.memory_mode)},
                  {"deterministic", execution.deterministic},
                  {"float-layer", options.float_layers},
                  {"pin-overflows", options.pin_overflows},
                  {"checkpoint-every", options.checkpoint_seconds},
                  {"sync-bn", execution.sharing.sync_bn},
                  {"half-reduction", execution.sharing.half_reduction},
                  {"shard-optimizer", execution.sharing.shard_optimizer}};
  if (execution.sharing.sync_bn_group) settings["sync-bn-group"] = *execution.sharing.sync_bn_group;
  if (recipe.image_size > 0) settings["image-size"] = recipe.image_size;
  if (!options.weights.empty()) settings["weights"] = absolute(options.weights);
  if (options.growth_interval) settings["growth-interval"] = *options.growth_interval;
  if (recipe.segments()) {
    settings.update({{"recipe", recipe.is_cityscapes ? "cityscapes" : "plain"}, {"auxiliary", recipe.auxiliary}});
  }
  if (const std::optional<FewShot>& few_shot = recipe.few_shot) {
    settings.update(
        {{"ways", few_shot->ways}, {"shots", few_shot->shots}, {"attention-steps", few_shot->attention_steps}});
  }
  if (recipe.detector) {
    settings.update(recipe.detector->flags());
    settings["train-backbone"] = options.detector.train_backbone;
  }
  if (recipe.crop.height > 0) settings["crop"] = fmt::format("{}x{}", recipe.crop.height, recipe.crop.width);
  if (options.classes) settings["classes"] = *options.classes;
  if (options.void_label) settings["void-label"] = *options.void_label;
  if (options.cache_bytes) settings["cache"] = fmt::format("{}MiB", *options.cache_bytes >> 20);
  return settings;
}

void require_same_run(const std::string& run, const Record& before, const Record& now) {
  for (const char* key : {"model",      "batch-size",  "image-size", "steps",           "lr",        "seed",
                          "ema",        "freeze",      "optimizer",  "recipe",          "auxiliary", "crop",
                          "void-label", "ways",        "shots",      "attention-steps", "min-size",  "max-size",
                          "proposals",  "box-samples", "detections", "train-backbone"}) {
    const Record was = before.value(key, Record());
    const Record is = now.value(key, Record());
    if (was != is) {
      detail::fail(
          run,
          "was started with {} {}, and cannot resume with {}. To change the recipe, start a new run with --weights",
          key, to_text(was), to_text(is));
    }
  }
}

}  // namespace halftone::train
