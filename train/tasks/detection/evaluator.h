#pragma once

#include <halftone/models/detectors.h>

#include "train/tasks/task.h"

namespace halftone::train {

/// Flattens a batch into a captured step's arguments: images, sizes, boxes, labels and any masks.
std::vector<Tensor> step_inputs(const SceneBatch& batch);
models::Objects objects_in(const std::vector<Tensor>& inputs);

/// Takes one image at a time, so that scores depend on neither the batch size nor the ranks.
std::unique_ptr<Evaluator> precision_evaluator(models::Detector& model, const Dataset& dataset,
                                               const Detecting& settings, const RunDescription& run,
                                               const Scoring& scoring);

}  // namespace halftone::train
