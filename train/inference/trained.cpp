#include "train/inference/trained.h"

#include <halftone/core/safetensors.h>

#include "train/hub/hub.h"
#include "train/run/run_weights.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

/// Catches a run, a model's name or a file of weights that was given in the place of another.
void check_paths(const TrainedOptions& options) {
  const bool is_bare = !options.weights.empty();
  if (is_bare && options.best) detail::fail("--best", "picks among a run's weights, and --weights names a file");
  std::error_code error;
  if (is_bare && std::filesystem::exists(options.run + "/run.json", error) && !is_registered(options.run))
    detail::fail("--weights", "goes with a model's name, and {} is a run, which has its own", options.run);
  if (is_bare && std::filesystem::is_directory(options.weights, error))
    detail::fail("--weights", "{} is a folder. If it is a run, give it in place of the model's name", options.weights);
  if (!is_bare && !std::filesystem::exists(options.run, error) && is_registered(options.run))
    detail::fail(options.run, "is not a run's folder. predict and export take a model's name only with --weights");
  if (is_bare && std::filesystem::exists(std::filesystem::path(options.weights).replace_filename("run.json"), error))
    detail::warn(options.weights,
                 "seems to be a run's, whose classes, image size and normalisation are used only if you give its "
                 "folder in place of the model's name");
}

}  // namespace

Trained::Trained(const TrainedOptions& options, const Execution& execution, std::optional<double> score_threshold) {
  check_paths(options);
  RunWeights found;
  if (!options.weights.empty()) {
    // Unless their config says otherwise, such weights are assumed to use the preprocessing of torchvision and timm.
    recipe = &recipe_for(options.run);
    found.path = options.weights;
    const HubModel source = is_hub_name(found.path) ? hub_model(found.path) : HubModel{found.path};
    found.weights = load_safetensors(source.path);
    Recipe sized = *recipe;
    if (source.framing && sized.image_size > 0) sized.image_size = source.framing->height;
    found.run = recipe->task->describe(sized, found.weights, found.path);
    found.run.backbone = recipe->chosen_backbone(options.backbone);
    found.run.normalization = source.normalization.value_or(found.run.normalization);
    if (source.framing && sized.image_size > 0) found.run.framing = *source.framing;
  } else {
    if (!options.backbone.empty()) detail::fail("--backbone", "is for bare --weights, since a run knows its own");
    found = weights_of(RunFolder(options.run), options.best);
    recipe = &recipe_for(found.run.model);
  }
  run = std::move(found.run);
  steps = found.steps;
  apply_flags(options.few_shot, *recipe, run.few_shot);
  apply_flags(options.detector, *recipe, run.detector);
  if (options.norm_eps) run.norm_eps = options.norm_eps;
  if (run.detector) run.detector->score_threshold = score_threshold;

  model = recipe->model_for(run);
  if (!options.weights.empty()) {
    found.weights = recipe->task->with_own_names(std::move(found.weights), *model);
    // Older files lack the norms' counters, which nothing reads.
    for (const auto& [name, buffer] : model->named_buffers()) {
      if (!is_floating(buffer.dtype())) found.weights.emplace(name, buffer);
    }
  }
  try {
    model->load_state_dict(found.weights);
  } catch (const Error& problem) {
    detail::fail(found.path, "does not fit {}: {}", options.weights.empty() ? "the model" : run.model, problem.what());
  }
  set_precision(*model, execution.level, {.half = execution.half, .float_layers = run.float_layers});
  model->eval();
}

}  // namespace halftone::train
