#include "train/setup/run_config.h"

#include <filesystem>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "data/augment/draws.h"
#include "data/loading/episode_sampler.h"
#include "train/config/matching.h"
#include "train/config/validation.h"
#include "train/setup/class_weights.h"

namespace halftone::train {
namespace {

using detail::fail;

DataSplits data_for(const TrainOptions& options, const std::optional<Resumed>& resumed) {
  DataRequest request = data_request(options);
  request.as_first_release = resumed && resumed->run.is_of_first_release();
  if (options.supplied != nullptr) return accept_data(options.supplied->recipe, options.supplied->data, options.data);
  try {
    return open_data(options.model_recipe(), request);
  } catch (const Error& problem) {
    std::error_code ignored;
    if (!options.resume || request.is_synthetic() || std::filesystem::exists(options.data, ignored)) throw;
    throw Error(fmt::format("{}. If the run's data has moved, give its new place with --data", problem.what()));
  }
}

std::vector<std::string> samples_to_hold_out(const TrainOptions& options, const DataSplits& data) {
  if (options.val_fraction == 0) return {};
  const char* option = options.supplied != nullptr ? "FitOptions::val_fraction" : "--val-fraction";
  if (validation_split(data).size() > 0) fail(option, "{} has a val split of its own", options.data);
  std::vector<std::string> names = choose_held_out(data.train, options.val_fraction, options.seed);
  if (names.empty()) fail(option, "{} of {} training samples holds none out", options.val_fraction, data.train.size());
  return names;
}

}  // namespace

RunConfig::RunConfig(const TrainOptions& options, const Warn& warn, const std::optional<Resumed>& resumed)
    : data(data_for(options, resumed)), usual_recipe(recipe_with_overrides(options, data)), recipe(usual_recipe) {
  apply_controls(options.controls, recipe);
  if (!options.weights.empty() && !(resumed && resumed->steps_per_epoch)) pretrained.emplace(options.weights);
  if (resumed) {
    run = resumed->run;
    if (!options.backbone.empty() && recipe.chosen_backbone(options.backbone) != run.backbone)
      fail(options.out, "was started with another backbone, and cannot resume with {}", options.backbone);
    if (const std::string goal = recipe.task->goal(); !run.goal.empty() && run.goal != goal) {
      fail(options.out, "was started to find {}, and cannot resume to find {}. Start a new run", run.goal, goal);
    }
  } else {
    describe_new_run(options);
  }
  data.train = matched_to(run, data.train, options.data, true);
  for (Dataset* split : {&data.val, &data.test}) *split = matched_to(run, *split, options.data);
  if (!run.held_out.empty()) {
    if (validation_split(data).size() > 0) fail(options.data, "has a val split, and the run holds out its own");
    hold_out(data, run.held_out, options.data);
  }
  warn_of_data(data, warn);
  // A resumed run's settings hold the recipe's size even if no flag gave one.
  if (options.image_size && !resumed &&
      run.shape().input != Shape{run.channels, options.image_size->height, options.image_size->width})
    warn(
        "--image-size is ignored, since without other augmentation only the images of class folders and tables are "
        "scaled");
  fit_recipe_to_data(options, warn);
  count_steps(options, resumed, warn);
  if (!recipe.grow.empty())
    recipe.augment.growth = growth_through(recipe.grow, run.shape().height, detail::ceil_div(steps, steps_per_epoch));
  if (!resumed) warn_of_augmentation(warn);
  class_weights = class_weights_for(options.controls.class_weights, data.train);
  if (resumed) return;

  run.training_samples = data.train.size();
  // Images of mixed sizes are scored in windows, because each size would need its own capture and autotuning.
  if (recipe.segments() && recipe.crop.height > 0 && scored_split(data).dataset.height() == 0)
    run.window = Size2d(recipe.crop.height, recipe.crop.width);
  // Omniglot's drawings are not normalised, so that their background stays 0 like a convolution's padding.
  if (!run.takes_images() || (recipe.few_shot && recipe.few_shot->drawings)) return;
  const bool finetunes = options.recipe == "finetune";
  if (pretrained && pretrained->source && (pretrained->is_folder || finetunes) &&
      pretrained->source->channels == run.channels) {
    run.normalization = pretrained->source->normalization;
  } else if (pretrained && pretrained->normalization && std::ssize(pretrained->normalization->mean) == run.channels) {
    run.normalization = *pretrained->normalization;
  } else {
    const bool is_standard = (finetunes || options.recipe == "imagenet") && run.channels == 3;
    run.normalization = is_standard ? imagenet_normalization() : recipe.task->normalization(data.train);
  }
}

RunConfig::RunConfig(Recipe whole_recipe, RunDescription described)
    : recipe(std::move(whole_recipe)), run(std::move(described)) {}

void RunConfig::describe_new_run(const TrainOptions& options) {
  run = describe_data(recipe.model, data.train);
  run.goal = recipe.task->goal();
  run.image_size = recipe.image_size;
  run.few_shot = recipe.few_shot;
  run.detector = recipe.detector;
  run.backbone = recipe.chosen_backbone(options.backbone);
  run.auxiliary = options.auxiliary;
  run.given_classes = options.classes;
  run.void_label = options.void_label;
  run.norm_eps = options.norm_eps;
  if (recipe.views != usual_recipe.views) run.views = recipe.views;
  choose_framing(options);
  run.held_out = samples_to_hold_out(options, data);
  run.held_out_digest = digest_of(data.train, run.held_out);
  if (!pretrained) return;
  if (options.backbone.empty() && pretrained->source && pretrained->source->model == run.model)
    run.backbone = pretrained->source->backbone;
  if (!run.norm_eps && pretrained->source) run.norm_eps = pretrained->source->norm_eps;
  if (pretrained->wants_rgb(recipe, run)) run.channels = 3;
}

void RunConfig::choose_framing(const TrainOptions& options) {
  const AugmentOptions& augment = recipe.augment;
  Size2d size = augment.height > 0 ? Size2d(augment.height, augment.width) : Size2d(run.height, run.width);
  // By itself a square --image-size scales only class folders, as they are opened.
  if (options.image_size && (has_augmentation(recipe) || options.image_size->height != options.image_size->width))
    size = *options.image_size;
  if (size.height != run.height || size.width != run.width || augment.center_crop != 1 || augment.bicubic)
    run.framing = {
        .height = size.height, .width = size.width, .center_crop = augment.center_crop, .bicubic = augment.bicubic};
}

void RunConfig::fit_recipe_to_data(const TrainOptions& options, const Warn& warn) {
  recipe.augment.height = run.framing.height;
  recipe.augment.width = run.framing.width;
  const bool augments = has_augmentation(recipe);
  if (augments && (recipe.speedrun || recipe.few_shot || recipe.detector || recipe.segments())) {
    fail(recipe.model,
         "prepares its batches in its own way, and takes neither the augmentations of a classifier, such as "
         "--grow and --recipe imagenet, nor an --image-size that is not square");
  }
  const char* noun = samples_noun(run);
  if (recipe.few_shot) {
    detail::require_episodes(data.train, recipe.few_shot->training_episodes(), options.data);
    for (const Dataset& split : {scored_split(data).dataset, data.val}) {
      if (split.size() > 0) detail::require_episodes(split, recipe.few_shot->scored_episodes(), options.data);
    }
  } else if (recipe.batch_size > data.train.size()) {
    warn(fmt::format("the batch size {} is lowered to the {} training {}", recipe.batch_size, data.train.size(), noun));
    recipe.batch_size = data.train.size();
  }
  if (!run.fields.empty() && !augments && (recipe.flip || recipe.shift != 0)) {
    warn("the data is a set of tensors, which is neither flipped nor shifted");
    recipe.flip = false;
    recipe.shift = 0;
  }
}

void RunConfig::warn_of_augmentation(const Warn& warn) const {
  const detail::BatchSize size = detail::batch_size_in(0, recipe.augment, {run.channels, run.height, run.width});
  if (recipe.shift > 0 && 2 * recipe.shift >= std::min(size.height, size.width)) {
    warn(fmt::format("shifts of {} pixels leave little of images of {}x{}. Give a smaller --shift", recipe.shift,
                     size.height, size.width));
  }
  if (detail::mixes(recipe.augment) && recipe.batch_size < 2 * std::int64_t{detail::joined_size()})
    warn("images are mixed within a rank's part of a batch, so a rank with only one image mixes nothing");
}

void RunConfig::warn_of_scores(const TrainOptions& options, const Warn& warn) const {
  if (data.test.size() == 0)
    warn(fmt::format("the data has no test split, so the scores are those of the training {}", samples_noun(run)));
  if (options.patience > 0 && validation_split(data).size() == 0) {
    warn(fmt::format("the patience follows the {} split, whose scores are then too good. Hold out a validation split",
                     scored_split(data).name));
  }
}

void RunConfig::count_steps(const TrainOptions& options, const std::optional<Resumed>& resumed, const Warn& warn) {
  const std::int64_t batches = recipe.task->batches(feeding(options));
  const bool is_fit = options.supplied != nullptr;
  if (batches < recipe.accumulate)
    fail(is_fit ? "FitOptions::accumulate" : "--accumulate", "is {}, and an epoch has only {} batch(es)",
         recipe.accumulate, batches);
  steps_per_epoch = batches / recipe.accumulate;
  planned_batch_size = recipe.batch_size;
  if (resumed) {
    const std::int64_t samples = data.train.size();
    if (recipe.batch_size == samples) planned_batch_size = std::max(samples, resumed->batch_size);
    const std::int64_t saved_steps = resumed->steps_per_epoch.value_or(steps_per_epoch);
    // Release 0.1.0 recorded only the steps of an epoch.
    const bool knows_samples = !run.is_of_first_release();
    const std::int64_t was = knows_samples ? run.training_samples : saved_steps;
    const std::int64_t is = knows_samples ? samples : steps_per_epoch;
    const std::string change = fmt::format("has {} {}, and the run began with {}", is,
                                           knows_samples ? "training samples" : "steps in an epoch", was);
    // With another batch size the steps say nothing, and the settings are refused anyway.
    if (is != was && planned_batch_size == resumed->batch_size) {
      if (std::abs(is - was) > std::max<std::int64_t>(was / 10, 2))
        fail(options.data, "{}. For other data, start a new run{}", change, is_fit ? "" : " with --weights");
      warn(fmt::format("{}: {}. Its epochs keep their {} steps", options.data, change, saved_steps));
    }
    steps_per_epoch = saved_steps;
  }
  steps = recipe.steps > 0 ? recipe.steps : recipe.epochs * steps_per_epoch;
}

Feeding RunConfig::feeding(const TrainOptions& options) const {
  return {data.train, recipe, run, options.seed, options.cache_bytes, !options.weights.empty(), options.frozen_layers,
          {},         steps};
}

void warn_of_data(const DataSplits& data, const Warn& warn) {
  for (const std::string& warning : data.warnings) {
    // That matters only to a run's scores, and warn_of_scores() says how.
    if (warning != "there is no test split") warn(warning);
  }
  for (const std::string& problem : data.unreadable) warn("skipped " + problem);
}

}  // namespace halftone::train
