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
  switch (recipe.kind) {
    case ModelKind::Classifier: return classification();
    case ModelKind::Segmenter: return segmentation();
    case ModelKind::FewShot: return few_shot();
    case ModelKind::Detector: return detection(recipe.detector && recipe.detector->masks);
  }
  __builtin_unreachable();
}

Metric metric_in(const Record& scored) {
  for (const Task* task : {&segmentation(), &detection(false)}) {
    if (scored.contains(task->metric().key)) return task->metric();
  }
  return classification().metric();
}

void check_scan(const std::string& model, const ScanOptions& scan) {
  refuse_unless(ModelKind::Classifier, model, {{"--views", scan.views.has_value()}});
  refuse_unless(ModelKind::Segmenter, model,
                {{"--window", scan.window.has_value()},
                 {"--stride", scan.stride.has_value()},
                 {"--scales", !scan.scales.empty()},
                 {"--flip", scan.flip}});
}

}  // namespace halftone::train
