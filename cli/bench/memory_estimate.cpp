#include "cli/bench/memory_estimate.h"

#include <halftone/core/ops.h>

#include "cli/bench/workload.h"
#include "data/augment/draws.h"
#include "data/loading/scene_sampler.h"
#include "train/loop/learner.h"
#include "train/tasks/detection/evaluator.h"

namespace halftone::train {
namespace {

using std::int64_t;

Tensor channels_last(int64_t count, const detail::ImageShape& shape) {
  return empty({count, shape.height, shape.width, shape.channels}).permute({0, 3, 1, 2});
}

/// A classifier and a segmenter get their benchmark's sizes, a few-shot model Omniglot's grey images, and a detector
/// COCO's classes and a pretrained backbone.
RunConfig assumed_config(const TrainOptions& options) {
  constexpr int64_t kCocoClasses = 81;
  data_request(options);
  Recipe recipe = recipe_with_overrides(options, {});
  apply_controls(options.controls, recipe);
  RunDescription run{recipe.model, {}, 3};
  if (recipe.detector) {
    recipe.detector->frozen = !options.detector.train_backbone;
    run.class_names = detail::numbered_classes(kCocoClasses);
  } else if (recipe.few_shot) {
    run = {recipe.model, {}, 1, recipe.image_size, recipe.image_size};
  } else if (!recipe.open && (recipe.kind == ModelKind::Classifier || recipe.segments())) {
    const Workload::Definition usual = Workload::define(recipe.model);
    if (!options.batch_size && options.recipe.empty()) recipe.batch_size = usual.batch_size;
    const Size2d size = options.image_size.value_or(Size2d(usual.height, usual.width));
    run = {recipe.model, detail::numbered_classes(options.classes.value_or(usual.classes)), 3, size.height, size.width};
  } else {
    detail::fail(recipe.model, "needs --data, since nothing else says what its samples are");
  }
  run.few_shot = recipe.few_shot;
  run.detector = recipe.detector;
  run.auxiliary = options.auxiliary;
  run.backbone = recipe.chosen_backbone(options.backbone);
  return {std::move(recipe), std::move(run)};
}

/// At the largest size, and with as many objects as COCO's fullest image has.
std::vector<Tensor> empty_scenes(int64_t count, const Detecting& settings, const CropOptions& crop) {
  constexpr int64_t kObjects = 96;
  const detail::ImageShape shape = crop.height > 0 ? detail::ImageShape{3, crop.height, crop.width}
                                                   : detail::padded_shape({3, settings.min_size, settings.max_size});
  return step_inputs(
      {channels_last(count, shape),
       empty({count, 2}),
       empty({count, kObjects, 4}),
       empty({count, kObjects}, {.dtype = DType::Int64}),
       settings.masks ? empty({count, kObjects / 8, shape.height, shape.width}, {.dtype = DType::UInt8}) : Tensor(),
       {}});
}

/// In the shapes and types that the run's feed would give.
std::vector<Tensor> empty_batch(const Recipe& recipe, const RunDescription& run) {
  const int64_t count = recipe.batch_size;
  if (run.detector) return empty_scenes(count, *run.detector, recipe.crop);
  if (const std::optional<FewShot>& episodes = run.few_shot) {
    return {empty({count, episodes->ways, episodes->shots + 1, run.channels, run.height, run.width}),
            empty({count, episodes->ways}, {.dtype = DType::Int64})};
  }
  std::vector<Tensor> batch;
  for (const detail::Field& field : run.fields)
    batch.push_back(
        empty(field.stacked(count), {.dtype = batch.empty() && field.is_image() ? DType::Float32 : field.dtype}));
  if (!batch.empty() && !detail::augments(recipe.augment)) return batch;
  const DataShape seen = run.shape();
  const bool crops = recipe.crop.height > 0;
  const detail::ImageShape shape{run.channels, crops ? recipe.crop.height : seen.height,
                                 crops ? recipe.crop.width : seen.width};
  if (shape.pixels() == 0) detail::fail(recipe.model, "its images differ in size, so there is no one step to plan");
  if (batch.empty()) {
    batch = {Tensor(), recipe.segments() ? empty({count, shape.height, shape.width}, {.dtype = DType::UInt8})
                                         : empty({count}, {.dtype = DType::Int64})};
  }
  batch[0] = channels_last(count, shape);
  if (detail::mixes(recipe.augment) && batch[1].dtype() == DType::Int64) batch[1] = empty({count, seen.classes});
  return batch;
}

}  // namespace

RunConfig config_to_plan(TrainOptions options, const Warn& warn) {
  set_default_device(Device::CPU);
  if (options.model_recipe().segments() && options.image_size && !options.crop) {
    options.crop = options.image_size;
    options.image_size.reset();
  }
  RunConfig config = options.data.empty() ? assumed_config(options) : RunConfig(options, warn);
  config.data = {};
  config.pretrained.reset();
  // A schedule takes next to no memory, and without data nothing says how long it is.
  config.recipe.schedule.clear();
  return config;
}

MemoryEstimate estimate_memory(TrainOptions options, const RunConfig& config, std::optional<int64_t> fit_bytes) {
  options.execution.device = Device::CPU;
  options.execution.activate();
  // As it is for all but a speed run's first steps.
  if (config.recipe.speedrun) options.frozen_layers.emplace_back("whiten");
  Learner learner(options, config, {});
  const std::vector<Tensor> batch = empty_batch(config.recipe, config.run);
  const auto body = [&](const std::vector<Tensor>& inputs) {
    for (int64_t part = 0; part < config.recipe.accumulate; ++part) learner.train_on(inputs);
    return std::vector<Tensor>();
  };
  MemoryEstimate estimate{
      batch.front().shape(), config.run.shape().classes, detail::PlanCache::estimate(batch, body), {}};
  if (fit_bytes) estimate.largest_batch = detail::PlanCache::largest_batch(*fit_bytes, batch, body);
  return estimate;
}

}  // namespace halftone::train
