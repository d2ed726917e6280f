// Supplies each training step with its batch.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

/// What a Feed is made from.
struct Feeding {
  const Dataset& data;
  const Recipe& recipe;
  const RunDescription& run;
  std::uint64_t seed = 0;
  std::optional<std::int64_t> cache_bytes{};
  bool is_pretrained = false;
  std::vector<std::string> frozen_layers{};
  std::optional<std::int64_t> resident_bytes{};  ///< As in LoaderOptions.
  std::int64_t steps = 0;                        ///< Of the whole run, once that is known.

  LoaderOptions loader_options() const;
};

class Feed {
 public:
  virtual ~Feed() = default;

  /// Returns the arguments of the captured step. `index` wraps around if the set has shrunk since the run began.
  virtual std::vector<Tensor> inputs(std::int64_t epoch, std::int64_t index) = 0;
  /// Turns those arguments into the batch that TaskImpl::loss takes. It runs inside the captured step.
  virtual std::vector<Tensor> batch_of(const std::vector<Tensor>& inputs) { return inputs; }
  /// Does to the model whatever the recipe wants done before a step.
  virtual void prepare(Module& /*model*/, std::int64_t /*step*/) {}
  /// For a run that is timed by airbench's rules, the first step of each plan. Those are captured before the clock
  /// starts, and only the last evaluation counts. Empty for any other run.
  virtual std::vector<std::int64_t> warm_up_steps() const { return {}; }
};

/// Assembles its batches inside the step, and whitens the model's first layer.
std::unique_ptr<Feed> speedrun_feed(const Feeding& feeding, const Speedrun& settings);

}  // namespace halftone::train
