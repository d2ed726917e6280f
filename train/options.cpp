#include "train/options.h"

#include <filesystem>

#include "core/check.h"

namespace halftone::train {

Recipe recipe_with_overrides(const TrainOptions& options) {
  Recipe recipe = recipe_for(options.model);
  recipe.epochs = options.epochs.value_or(recipe.epochs);
  recipe.batch_size = options.batch_size.value_or(recipe.batch_size);
  recipe.image_size = options.image_size.value_or(recipe.image_size);
  recipe.lr = options.lr.value_or(recipe.lr);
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
                  {"lr", recipe.lr},
                  {"seed", options.seed},
                  {"ema", options.ema},
                  {"freeze", options.frozen_layers},
                  {"amp", name_of(execution.level)},
                  {"dtype", halftone::name_of(execution.half)},
                  {"tf32", execution.tf32},
                  {"conv", execution.conv_name()},
                  {"memory", execution.memory_name()},
                  {"deterministic", execution.deterministic},
                  {"float-layer", options.float_layers},
                  {"pin-overflows", options.pin_overflows},
                  {"checkpoint-every", options.checkpoint_seconds}};
  settings.update(execution.sharing.settings());
  if (recipe.image_size > 0) settings["image-size"] = recipe.image_size;
  if (!options.weights.empty()) settings["weights"] = absolute(options.weights);
  return settings;
}

void require_same_run(const std::string& run, const Record& before, const Record& now) {
  for (const char* key : {"model", "batch-size", "image-size", "steps", "lr", "seed", "ema", "freeze"}) {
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
