#include "train/loop/run_config.h"

#include "core/base/check.h"
#include "data/loading/episode_sampler.h"
#include "data/loading/scene_sampler.h"

namespace halftone::train {

RunConfig::RunConfig(const TrainOptions& options, const Warn& warn)
    : task(task_for(options.model)),
      data(task.open(data_request(options))),
      recipe(recipe_with_overrides(options, data)) {
  for (const std::string& warning : data.warnings) warn(warning);
  const Dataset& images = data.train;
  if (recipe.few_shot) {
    detail::require_episodes(images, recipe.few_shot->training_episodes(), options.data);
    detail::require_episodes(scored_split(data).dataset, recipe.few_shot->scored_episodes(), options.data);
  } else if (recipe.batch_size > images.size()) {
    warn(fmt::format("the batch size {} is lowered to the {} training images", recipe.batch_size, images.size()));
    recipe.batch_size = images.size();
  }
  if (data.test.size() == 0) warn("the data has no test split, so the scores are those of the training images");
  run = {recipe.model, images.class_names(), images.channels(), images.height(), images.width(), recipe.image_size, {}};
  // Omniglot's drawings are not normalised, so that their background stays 0 like a convolution's padding.
  if (!recipe.few_shot || !recipe.few_shot->drawings) run.normalization = task.normalization(images);
  run.few_shot = recipe.few_shot;
  run.detector = recipe.detector;
  run.auxiliary = recipe.auxiliary;
  run.given_classes = options.classes;
  run.void_label = options.void_label;
  // Images of mixed sizes are scored in windows, because each size would need its own capture and autotuning.
  if (recipe.crop.height > 0 && scored_split(data).dataset.height() == 0)
    run.window = Size2d(recipe.crop.height, recipe.crop.width);
  steps_per_epoch = recipe.few_shot ? FewShot::kStepsPerEpoch : images.size() / recipe.batch_size;
  if (recipe.detector)
    steps_per_epoch = detail::SceneSampler(images, training_scenes(options, *recipe.detector)).batches();
  steps = recipe.steps > 0 ? recipe.steps : recipe.epochs * steps_per_epoch;
}

SceneOptions RunConfig::training_scenes(const TrainOptions& options, const Detecting& settings) const {
  SceneOptions scenes = settings.scenes(run.normalization);
  scenes.batch_size = recipe.batch_size;
  scenes.shuffle = true;
  scenes.flip = recipe.flip;
  scenes.seed = options.seed;
  scenes.cache_bytes = options.cache_bytes;
  return scenes;
}

}  // namespace halftone::train
