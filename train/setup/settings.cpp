#include "train/setup/settings.h"

#include <algorithm>
#include <filesystem>

#include "core/base/check.h"
#include "data/augment/draws.h"
#include "train/hub/hub.h"

namespace halftone::train {
namespace {

Record control_settings(const Recipe& recipe) {
  Record settings{{"weight-decay", recipe.weight_decay},
                  {"decay-on", recipe.decays_vectors ? "all" : "weights"},
                  {"schedule", recipe.schedule},
                  {"accumulate", recipe.accumulate},
                  {"clip", recipe.clip},
                  {"label-smoothing", recipe.label_smoothing}};
  if (recipe.warmup) settings["warmup"] = *recipe.warmup;
  if (recipe.ohem) settings["ohem"] = true;
  if (recipe.dice) settings["dice"] = true;
  if (recipe.backbone_lr) settings["backbone-lr"] = *recipe.backbone_lr;
  return settings;
}

Record execution_settings(const Execution& execution) {
  Record settings{{"amp", name_of(execution.level)},
                  {"dtype", execution.dtype_flag()},
                  {"tf32", execution.tf32},
                  {"conv", name_of(execution.conv_kernels)},
                  {"memory", name_of(execution.memory_mode)},
                  {"deterministic", execution.deterministic},
                  {"sync-bn", execution.sharing.sync_bn},
                  {"half-reduction", execution.sharing.half_reduction},
                  {"shard-optimizer", execution.sharing.shard_optimizer}};
  if (execution.sharing.sync_bn_group) settings["sync-bn-group"] = *execution.sharing.sync_bn_group;
  return settings;
}

Record task_settings(const TrainOptions& options, const Recipe& recipe) {
  Record settings = Record::object();
  if (recipe.segments())
    settings.update({{"recipe", recipe.is_cityscapes ? "cityscapes" : "plain"}, {"auxiliary", options.auxiliary}});
  if (recipe.speedrun && !recipe.speedrun->growth.empty()) settings["recipe"] = "growing";
  // A plain speed run has the settings that it had in release 0.1.0.
  if (!options.recipe.empty() && options.recipe != "plain") settings["recipe"] = options.recipe;
  if (const std::optional<FewShot>& few_shot = recipe.few_shot) {
    settings.update(
        {{"ways", few_shot->ways}, {"shots", few_shot->shots}, {"attention-steps", few_shot->attention_steps}});
  }
  if (recipe.detector) {
    settings.update(recipe.detector->flags());
    settings["train-backbone"] = options.detector.train_backbone;
  }
  if (recipe.image_size > 0) settings["image-size"] = recipe.image_size;
  if (const std::optional<Size2d>& size = options.image_size; size && size->height != size->width)
    settings["image-size"] = fmt::format("{}x{}", size->height, size->width);
  if (recipe.crop.height > 0) settings["crop"] = fmt::format("{}x{}", recipe.crop.height, recipe.crop.width);
  if (options.classes) settings["classes"] = *options.classes;
  if (options.void_label) settings["void-label"] = *options.void_label;
  if (options.cache_bytes) settings["cache"] = fmt::format("{}MiB", *options.cache_bytes >> 20);
  return settings;
}

}  // namespace

Record settings_of(const TrainOptions& options, const RunConfig& config) {
  const Recipe& recipe = config.recipe;
  Record settings{{"model", recipe.model},
                  {"steps", config.steps},
                  {"batch-size", config.planned_batch_size},
                  {"seed", options.seed},
                  {"eval-every", options.eval_every},
                  {"patience", options.patience},
                  {"float-layer", options.float_layers}};
  if (options.val_fraction > 0) settings["val-fraction"] = options.val_fraction;
  settings.update(execution_settings(options.execution));
  if (options.supplied != nullptr) {
    settings.update({{kMadeByFit, true},
                     {kFirstRate, recipe.lr},
                     {"schedule", recipe.schedule},
                     {"accumulate", recipe.accumulate},
                     {"flip", recipe.flip}});
    if (detail::augments(config.usual_recipe.augment)) settings["augment"] = all_fields(config.usual_recipe.augment);
    return settings;
  }
  // So that the run resumes from any working folder.
  const auto absolute = [](const std::string& path) { return std::filesystem::absolute(path).string(); };
  settings.update({{"data", options.data == "synthetic" ? options.data : absolute(options.data)},
                   {"optimizer", recipe.optimizer_name()},
                   {"lr", recipe.lr},
                   {"ema", options.ema},
                   {"freeze", options.frozen_layers},
                   {"pin-overflows", options.pin_overflows},
                   {"checkpoint-every", options.checkpoint_seconds}});
  settings.update(control_settings(recipe));
  settings.update(augment_settings(recipe, config.usual_recipe));
  if (options.controls.no_flip) settings["no-flip"] = true;
  if (!options.controls.class_weights.empty()) settings["class-weights"] = options.controls.class_weights;
  if (!options.weights.empty())
    settings["weights"] = is_hub_name(options.weights) ? options.weights : absolute(options.weights);
  if (!config.run.backbone.empty()) settings["backbone"] = config.run.backbone;
  if (options.norm_eps) settings["norm-eps"] = *options.norm_eps;
  if (options.skip_unreadable) settings["skip-unreadable"] = true;
  if (!options.label_columns.empty()) settings["label-columns"] = options.label_columns;
  if (options.growth_interval) settings["growth-interval"] = *options.growth_interval;
  settings.update(task_settings(options, recipe));
  return settings;
}

void require_same_run(const std::string& run, Record before, const Record& now, const RunConfig& config,
                      bool is_finished) {
  // Release 0.1.0 had no controls, so its runs have the usual ones.
  if (!before.contains("schedule")) before.update(control_settings(config.usual_recipe));
  if (before.contains(kMadeByFit) != now.contains(kMadeByFit))
    detail::fail(run, "was started by {}, and only that can resume it", now.contains(kMadeByFit) ? "train" : "fit()");
  const bool is_longer = before.value("steps", Record()) < now.at("steps");
  for (const char* key : {"model",
                          "batch-size",
                          "image-size",
                          "accumulate",
                          "val-fraction",
                          "steps",
                          "lr",
                          "seed",
                          "ema",
                          "freeze",
                          "optimizer",
                          "recipe",
                          "auxiliary",
                          "crop",
                          "void-label",
                          "ways",
                          "shots",
                          "attention-steps",
                          "min-size",
                          "max-size",
                          "proposals",
                          "box-samples",
                          "detections",
                          "train-backbone",
                          "weight-decay",
                          "decay-on",
                          "schedule",
                          "warmup",
                          "backbone-lr",
                          "clip",
                          "label-smoothing",
                          "class-weights",
                          "no-flip",
                          "flip",
                          "norm-eps",
                          "min-area",
                          "center-crop",
                          "color-jitter",
                          "auto-augment",
                          "magnitude",
                          "erase",
                          "mixup",
                          "cutmix",
                          "grow",
                          "scale-jitter",
                          "augment",
                          "label-columns",
                          "shift",
                          "interpolation",
                          "ohem",
                          "dice"}) {
    const Record was = before.value(key, Record());
    const Record is = now.value(key, Record());
    const bool extends = key == std::string_view("steps") && is_longer;
    if (was == is || (extends && is_finished)) continue;
    const bool is_fit = now.contains(kMadeByFit);
    if (key == std::string_view("steps") && was.is_number()) {
      const auto epochs = [&](const Record& steps) {
        return steps.get<double>() / static_cast<double>(config.steps_per_epoch);
      };
      detail::fail(run, "was started with epochs {:g} (steps {}), and cannot resume with {:g} (steps {}). {}",
                   epochs(was), to_text(was), epochs(is), to_text(is),
                   extends ? "Finish it first, and then extend it" : "A run cannot be shortened");
    }
    std::string name = key;
    const char* absent = name == "recipe" && config.recipe.speedrun ? "\"plain\"" : "unset";
    const auto text = [absent](const Record& value) { return value.is_null() ? absent : to_text(value); };
    if (is_fit) std::ranges::replace(name, '-', '_');
    detail::fail(run, "was started with {} {}, and cannot resume with {}. To change the recipe, start a new run{}",
                 name, text(was), text(is), is_fit ? "" : " with --weights");
  }
}

}  // namespace halftone::train
