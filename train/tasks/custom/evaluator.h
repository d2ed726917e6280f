// Running the functions of a public Task.
#pragma once

#include "train/tasks/task.h"

namespace halftone::train {

/// The model's outputs for a batch of inputs and then targets.
std::vector<Tensor> outputs_for(const Task& task, Module& model, const std::vector<Tensor>& batch);

/// What a Criterion gave for `samples` samples, as an FP32 scalar that carries the count of which it is the mean.
/// `name` is for messages.
Tensor batch_mean(const std::string& name, const Tensor& values, std::int64_t samples);

/// Scores the task's metrics, and its loss if it has one. They are added to what `base` scores, unless that is null.
std::unique_ptr<Evaluator> metric_evaluator(const Task& task, std::unique_ptr<Evaluator> base, Module& model,
                                            const Dataset& dataset, const RunDescription& run, const Scoring& scoring);

}  // namespace halftone::train
