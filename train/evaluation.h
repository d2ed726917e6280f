#pragma once

#include <halftone/core/module.h>
#include <halftone/data/loader.h>

#include "train/recipe.h"
#include "train/record.h"

namespace halftone::train {

/// Scores a classifier on a data set, in eval mode. Ranks share the work, and each gets the score.
class Evaluator {
 public:
  Evaluator(Module& model, const Dataset& dataset, const Normalization& normalization, std::int64_t batch_size);

  /// `samples`, `loss` and `accuracy`.
  Record run();

 private:
  Module& model_;
  DataLoader loader_;
  std::int64_t samples_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

struct EvalOptions {
  std::string run;
  std::string data;
  Execution execution;
  std::optional<std::int64_t> batch_size;
};

/// Scores a finished run on the data's test split, or on all of it if it has none.
Record evaluate_run(const EvalOptions& options, const std::function<void(const std::string&)>& warn);

}  // namespace halftone::train
