#include "train/task.h"

#include "train/recipe.h"

namespace halftone::train {

Record Evaluator::run() {
  const bool was_training = model_.is_training();
  model_.eval();
  Record result = score();
  model_.train(was_training);
  return result;
}

const Task& task_for(const std::string& model) {
  return recipe_for(model).segments() ? segmentation() : classification();
}

Metric metric_in(const Record& scored) {
  return (scored.contains(segmentation().metric().key) ? segmentation() : classification()).metric();
}

void refuse_for_classifier(const std::string& model, const std::vector<std::pair<const char*, bool>>& flags) {
  for (const auto& [flag, is_given] : flags) {
    if (is_given) detail::fail(flag, "is for segmenters, and {} is a classifier", model);
  }
}

}  // namespace halftone::train
