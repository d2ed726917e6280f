#include "train/tasks/task.h"

#include "train/config/recipe.h"

namespace halftone::train {

Record Evaluator::run() {
  const bool was_training = model_.is_training();
  model_.eval();
  Record result = score();
  model_.train(was_training);
  return result;
}

const Task& task_for(const std::string& model) {
  const Recipe& recipe = recipe_for(model);
  if (recipe.few_shot) return few_shot();
  if (recipe.detector) return detection(recipe.detector->masks);
  return recipe.segments() ? segmentation() : classification();
}

Metric metric_in(const Record& scored) {
  for (const Task* task : {&segmentation(), &detection(false)}) {
    if (scored.contains(task->metric().key)) return task->metric();
  }
  return classification().metric();
}

void refuse_unless_segmenter(const std::string& model, const std::vector<std::pair<const char*, bool>>& flags) {
  for (const auto& [flag, is_given] : flags) {
    if (is_given)
      detail::fail(flag, "is for segmenters, and {} is a {}", model,
                   recipe_for(model).detector ? "detector" : "classifier");
  }
}

void check_scan(const std::string& model, const ScanOptions& scan) {
  const Recipe& recipe = recipe_for(model);
  if (scan.views && recipe.build == nullptr)
    detail::fail("--views", "is for plain classifiers, and {} is not one", model);
  if (recipe.segments()) return;
  refuse_unless_segmenter(model, {{"--window", scan.window.has_value()},
                                  {"--stride", scan.stride.has_value()},
                                  {"--scales", !scan.scales.empty()},
                                  {"--flip", scan.flip}});
}

void refuse_unless_detector(const std::string& model, const std::vector<std::pair<const char*, bool>>& flags) {
  for (const auto& [flag, is_given] : flags) {
    if (is_given && !recipe_for(model).detector) detail::fail(flag, "is for detectors, and {} is not one", model);
  }
}

void refuse_unless_few_shot(const std::string& model, const std::vector<std::pair<const char*, bool>>& flags) {
  for (const auto& [flag, is_given] : flags) {
    if (is_given && !recipe_for(model).few_shot) detail::fail(flag, "is for few-shot models, and {} is not one", model);
  }
}

}  // namespace halftone::train
