#include "train/inference/evaluation.h"

#include "data/loading/episode_sampler.h"
#include "train/run/run_folder.h"

namespace halftone::train {

Record evaluate_run(const EvalOptions& options, const std::function<void(const std::string&)>& warn) {
  options.execution.activate();
  const RunFolder folder(options.run);
  RunDescription run = folder.description();
  apply_flags(options.few_shot, run.model, run.few_shot);
  apply_flags(options.detector, run.model, run.detector);
  refuse_unless(ModelKind::Detector, run.model, {{"--out", !options.out.empty()}});
  check_scan(run.model, options.scan);
  const Task& task = task_for(run.model);
  DataRequest request{options.data, {run.image_size, run.given_classes, run.void_label}};
  if (run.height > 0) request.synthetic_size = Size2d(run.height, run.width);
  if (run.few_shot) request.options.drawings = run.few_shot->drawings;
  const DataSplits data = task.open(request);
  for (const std::string& warning : data.warnings) warn(warning);
  const auto [split, scored] = scored_split(data);
  if (run.few_shot) {
    run.require_same_images(scored, options.data);
    detail::require_episodes(scored, run.few_shot->scored_episodes(), options.data);
  } else {
    run.require_same_kind(scored, options.data);
    if (to_text(scored.class_names()) != to_text(run.class_names)) {
      warn("the data's class names differ from the run's: classes are matched by their order");
    }
  }

  const std::unique_ptr<Module> model = folder.load_model(run);
  set_precision(*model, options.execution.level, {.half = options.execution.half, .float_layers = run.float_layers});
  Record result = result_heading(run.model, options.execution);
  result["split"] = split;
  // Each image is read once, so a cache would gain nothing.
  const Scoring scoring{options.batch_size.value_or(recipe_for(run.model).batch_size), options.scan, 0, options.out};
  result.update(task.evaluator(*model, scored, run, scoring)->run());
  return result;
}

}  // namespace halftone::train
