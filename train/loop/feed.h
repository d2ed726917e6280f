// Supplies each training step with its batch.
#pragma once

#include "train/loop/run_config.h"

namespace halftone::train {

class Feed {
 public:
  virtual ~Feed() = default;

  /// Returns the arguments of the captured step.
  virtual std::vector<Tensor> inputs(std::int64_t step) = 0;
  /// Turns those arguments into the batch that Task::loss takes. It runs inside the captured step.
  virtual std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) { return inputs; }
  /// Does to the model whatever the recipe wants done before a step.
  virtual void prepare(Module& /*model*/, std::int64_t /*step*/) {}
};

std::unique_ptr<Feed> make_feed(const TrainOptions& options, const RunConfig& config);

}  // namespace halftone::train
