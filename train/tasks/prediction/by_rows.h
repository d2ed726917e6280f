// Predicting with a model whose inputs have one size, and whose output has a row for each.
#pragma once

#include "train/tasks/task.h"

namespace halftone::train {

/// `outputs_of` runs the model on a batch, and `record_of` describes one row of its output, which is on the CPU. With a
/// folder in `wanted`, each image is also written there with a caption for each of its record's `classes`.
Predictor predictor_by_rows(const RunDescription& run, const Predicting& wanted,
                            const std::function<Tensor(const Tensor&)>& outputs_of,
                            const std::function<Record(const Tensor&)>& record_of);

/// `classes`: the `count` with the largest of the `probabilities`. `logits` are added if they are wanted.
Record ranked_classes(const Tensor& logits, const Tensor& probabilities, std::int64_t count,
                      const std::vector<std::string>& class_names, const Predicting& wanted);
/// The same for the softmax of one logit for each class.
Record likeliest_classes(const Tensor& logits, const std::vector<std::string>& class_names, const Predicting& wanted);

}  // namespace halftone::train
