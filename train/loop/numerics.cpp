#include "train/loop/learner.h"
#include "train/loop/training.h"

namespace halftone::train {

NumericsReport inspect_numerics(const TrainOptions& options, const TrainObserver& observer) {
  // Long enough for the loss scale to settle.
  constexpr std::int64_t kUsualSteps = 20;
  constexpr std::int64_t kInspectedSteps = 3;
  options.execution.activate();
  TrainOptions whole_recipe = options;
  whole_recipe.steps.reset();
  const RunConfig config(whole_recipe, observer.warn);
  Learner learner(options, config, observer.warn);
  const std::int64_t steps = options.steps.value_or(kUsualSteps);
  while (learner.steps_done() < steps - kInspectedSteps) learner.step();
  return learner.amp().inspect([&] {
    while (learner.steps_done() < steps) learner.step();
  });
}

}  // namespace halftone::train
