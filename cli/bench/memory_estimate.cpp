#include "cli/bench/memory_estimate.h"

#include <halftone/core/ops.h>

#include "cli/bench/workload.h"
#include "data/loading/scene_sampler.h"
#include "train/tasks/detection/evaluator.h"

namespace halftone::train {
namespace {

using std::int64_t;

MemoryEstimate estimate_step(const std::function<void(const std::vector<Tensor>&)>& step,
                             const std::vector<Tensor>& batch, const MemoryOptions& options) {
  const auto body = [&](const std::vector<Tensor>& inputs) {
    step(inputs);
    return std::vector<Tensor>();
  };
  MemoryEstimate estimate{batch.front().size(0), detail::PlanCache::estimate(batch, body), {}};
  if (options.fit_bytes) estimate.largest_batch = detail::PlanCache::largest_batch(*options.fit_bytes, batch, body);
  return estimate;
}

MemoryEstimate estimate_task(const RunDescription& run, const std::vector<Tensor>& batch,
                             const MemoryOptions& options) {
  const Task& task = task_for(run.model);
  const std::unique_ptr<Module> model = task.build(run);
  Optimizer optimizer = recipe_for(run.model).optimizer_for(*model);
  Amp amp(*model, optimizer, options.execution.level, {.half = options.execution.half});
  const auto step = [&](const std::vector<Tensor>& inputs) {
    amp.backward(task.loss(*model, inputs, recipe_for(run.model)));
    amp.step();
  };
  return estimate_step(step, batch, options);
}

/// Assumes one-channel images, as Omniglot's are.
MemoryEstimate estimate_episodes(const Recipe& recipe, const FewShot& settings, const MemoryOptions& options) {
  const int64_t episodes = options.batch_size.value_or(recipe.batch_size);
  const int64_t size = options.image_size.value_or(recipe.image_size);
  RunDescription run{recipe.model, {}, 1, size, size, size, {}};
  run.few_shot = settings;
  return estimate_task(run,
                       {empty({episodes, settings.ways, settings.shots + 1, 1, size, size}),
                        empty({episodes, settings.ways}, {.dtype = DType::Int64})},
                       options);
}

/// Assumes COCO's classes, as many objects as its fullest image has, the largest size and a pretrained backbone.
MemoryEstimate estimate_scenes(const Recipe& recipe, Detecting settings, const MemoryOptions& options) {
  constexpr int64_t kClasses = 81;
  constexpr int64_t kObjects = 96;
  if (options.image_size) detail::fail("--image-size", "is for classifiers. {} takes --min-size", recipe.model);
  settings.frozen = !options.detector.train_backbone;
  RunDescription run{recipe.model, detail::numbered_classes(kClasses), 3, 0, 0, 0, {}};
  run.detector = settings;
  const int64_t images = options.batch_size.value_or(recipe.batch_size);
  const auto [channels, height, width] = detail::padded_shape({3, settings.min_size, settings.max_size});
  const SceneBatch batch{
      empty({images, height, width, channels}).permute({0, 3, 1, 2}),
      empty({images, 2}),
      empty({images, kObjects, 4}),
      empty({images, kObjects}, {.dtype = DType::Int64}),
      settings.masks ? empty({images, kObjects / 8, height, width}, {.dtype = DType::UInt8}) : Tensor(),
      {}};
  return estimate_task(run, step_inputs(batch), options);
}

}  // namespace

MemoryEstimate estimate_memory(const MemoryOptions& options) {
  Execution execution = options.execution;
  execution.device = Device::CPU;
  execution.activate();
  Recipe recipe = recipe_for(options.model);
  apply_flags(options.few_shot, options.model, recipe.few_shot);
  apply_flags(options.detector, options.model, recipe.detector);
  switch (recipe.kind) {
    case ModelKind::Classifier:
    case ModelKind::Segmenter: {
      Workload work(options.model, execution, options.batch_size, options.image_size);
      return estimate_step([&](const std::vector<Tensor>& batch) { work.train_on(batch[0], batch[1]); },
                           {work.images, work.labels}, options);
    }
    case ModelKind::FewShot: return estimate_episodes(recipe, recipe.few_shot.value_or(FewShot()), options);
    case ModelKind::Detector: return estimate_scenes(recipe, recipe.detector.value_or(Detecting()), options);
  }
  __builtin_unreachable();
}

}  // namespace halftone::train
