#include "train/inference/inference.h"

#include <halftone/core/autograd.h>
#include <halftone/core/safetensors.h>

#include "data/loading/episode_sampler.h"
#include "train/run/run_folder.h"

namespace halftone::train {
namespace {

struct Trained {
  RunDescription run;
  std::unique_ptr<Module> model;
};

Trained from_run(const PredictOptions& options) {
  const RunFolder folder(options.run);
  RunDescription run = folder.description();
  apply_flags(options.detector, run.model, run.detector);
  return {run, folder.load_model(run)};
}

/// Weights without a run folder are assumed to use the preprocessing of torchvision and timm.
Trained from_weights(const PredictOptions& options) {
  const std::string& model = options.run;
  const std::string& path = options.weights;
  const Task& task = task_for(model);
  StateDict weights = task.with_own_names(load_safetensors(path));
  RunDescription run = task.describe(model, weights, path);
  apply_flags(options.detector, model, run.detector);
  Trained trained{run, task.build(run)};
  for (const auto& [name, buffer] : trained.model->named_buffers()) {
    if (!is_floating(buffer.dtype())) weights.emplace(name, buffer);
  }
  try {
    trained.model->load_state_dict(weights);
  } catch (const Error& problem) {
    detail::fail(path, "does not fit {}: {}", model, problem.what());
  }
  return trained;
}

}  // namespace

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

void predict(const PredictOptions& options, const std::function<void(const Record&)>& each) {
  options.execution.activate();
  const auto [run, model] = options.weights.empty() ? from_run(options) : from_weights(options);
  check_scan(run.model, options.wanted.scan);
  refuse_unless(ModelKind::Detector, run.model, {{"--threshold", options.wanted.threshold.has_value()}});
  refuse_unless(ModelKind::FewShot, run.model,
                {{"--support", !options.wanted.support.empty()}, {"--shots", options.wanted.shots.has_value()}});
  set_precision(*model, options.execution.level, {.half = options.execution.half, .float_layers = run.float_layers});
  model->eval();
  const NoGrad no_grad;
  const Predictor predictor = task_for(run.model).predictor(*model, run, options.wanted);
  for (const std::string& path : options.images) {
    Record record{{"image", path}};
    try {
      record.update(predictor(path));
    } catch (const Error& problem) {
      record["error"] = problem.what();
    }
    each(record);
  }
}

}  // namespace halftone::train
