#pragma once

#include <halftone/data/loader.h>

#include "train/tasks/segmentation/scanner.h"

namespace halftone::train {

/// Scores every labelled pixel of whole images, at the masks' own size.
class IouEvaluator final : public Evaluator {
 public:
  IouEvaluator(Module& model, const Dataset& dataset, const RunDescription& run, const Scoring& scoring);

 private:
  Record score() override;

  Scanner scanner_;
  DataLoader loader_;
  std::int64_t samples_;
  std::vector<std::string> class_names_;
};

}  // namespace halftone::train
