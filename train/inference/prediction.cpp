#include "train/inference/prediction.h"

#include <halftone/core/autograd.h>
#include <halftone/core/safetensors.h>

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
