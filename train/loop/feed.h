// What brings a run's data to its steps.
#pragma once

#include "train/loop/run_config.h"

namespace halftone::train {

class Feed {
 public:
  virtual ~Feed() = default;

  /// Those of the captured step.
  virtual std::vector<Tensor> inputs(std::int64_t step) = 0;
  /// Turns them into what Task::loss takes, inside the step.
  virtual std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) { return inputs; }
  /// Does to the model whatever the recipe wants done before a step.
  virtual void prepare(Module& /*model*/, std::int64_t /*step*/) {}
};

std::unique_ptr<Feed> make_feed(const TrainOptions& options, const RunConfig& config);

}  // namespace halftone::train
