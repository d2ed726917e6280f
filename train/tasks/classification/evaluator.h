#pragma once

#include "train/tasks/task.h"

namespace halftone::train {

/// Throws, naming `model`, unless the logits are [N, classes].
void require_class_logits(const std::string& model, const Tensor& logits, const Tensor& inputs, std::int64_t classes);

/// The mean of the model's logits [N, classes] over 1, 2 or 6 views of each image. Throws for any other output.
Tensor class_logits(Module& model, const Tensor& inputs, const RunDescription& run, const ScanOptions& scan);

/// Gives `accuracy`, `class_accuracy`, `confusion`, and the `mistakes` with the largest loss.
std::unique_ptr<Evaluator> accuracy_evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                              const Scoring& scoring);

}  // namespace halftone::train
