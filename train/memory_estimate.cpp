#include "train/memory_estimate.h"

#include <halftone/core/ops.h>

#include "train/task.h"
#include "train/workload.h"

namespace halftone::train {
namespace {

template <class Step>
MemoryEstimate estimate_step(Step& step, const Tensor& images, const Tensor& labels, const MemoryOptions& options) {
  MemoryEstimate estimate{images.size(0), step.memory(images, labels), {}};
  if (options.fit_bytes) estimate.largest_batch = step.largest_batch(*options.fit_bytes, images, labels);
  return estimate;
}

/// On grey images, as Omniglot's are.
MemoryEstimate estimate_episodes(const Recipe& recipe, const FewShot& settings, const MemoryOptions& options) {
  const std::int64_t episodes = options.batch_size.value_or(recipe.batch_size);
  const std::int64_t size = options.image_size.value_or(recipe.image_size);
  RunDescription run{recipe.model, {}, 1, size, size, size, {}};
  run.few_shot = settings;
  const std::unique_ptr<Module> model = few_shot().build(run);
  Adam adam(model->parameters(), {.lr = recipe.lr});
  Amp amp(*model, adam, options.execution.level, {.half = options.execution.half});
  auto step = capture([&](const Tensor& images, const Tensor& labels) {
    amp.backward(few_shot().loss(*model, images, labels));
    amp.step();
  });
  return estimate_step(step, empty({episodes, settings.ways, settings.shots + 1, 1, size, size}),
                       empty({episodes, settings.ways}, {.dtype = DType::Int64}), options);
}

}  // namespace

MemoryEstimate estimate_memory(const MemoryOptions& options) {
  Execution execution = options.execution;
  execution.device = Device::CPU;
  execution.activate();
  Recipe recipe = recipe_for(options.model);
  apply_flags(options.few_shot, options.model, recipe.few_shot);
  if (recipe.few_shot) return estimate_episodes(recipe, *recipe.few_shot, options);
  Workload work(options.model, execution, options.batch_size, options.image_size);
  return estimate_step(work.step, work.images, work.labels, options);
}

}  // namespace halftone::train
