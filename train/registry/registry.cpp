#include "train/registry/registry.h"

#include <utility>

#include "train/tasks/task.h"

namespace halftone {
namespace train {
namespace {

using detail::fail;

/// A deque, so that references to its entries last. The built-in models come first.
std::deque<Recipe>& registered() {
  static std::deque<Recipe> all;
  static bool has_built_ins = false;
  if (!std::exchange(has_built_ins, true)) {
    register_built_in_models();
    for (Recipe& recipe : all) {
      recipe.is_built_in = true;
      recipe.known_weights = known_weights_for(recipe.model);
    }
  }
  return all;
}

ModelKind model_kind(TaskKind kind) {
  switch (kind) {
    case TaskKind::Classification: return ModelKind::Classifier;
    case TaskKind::Segmentation: return ModelKind::Segmenter;
    case TaskKind::MultiLabel: return ModelKind::MultiLabel;
    case TaskKind::Regression:
    case TaskKind::Custom: return ModelKind::Other;
  }
  __builtin_unreachable();
}

void take_options(Recipe& recipe, const RecipeOptions& options) {
  // The name is a command's argument, and part of a folder's name.
  const std::string& name = recipe.model;
  if (name.empty() || name.starts_with('-') || name.find('/') != std::string::npos)
    fail("the model's name", "'{}' must not be empty, start with a dash, or hold a slash", name);
  detail::require_range(name, "batch_size", options.batch_size, 1, 1 << 24);
  detail::require_range(name, "epochs", options.epochs, 1, 1 << 20);
  if (recipe.detector) recipe.lr = Detecting::kAdamLr;
  recipe.use(options.optimizer);
  recipe.lr = options.lr.value_or(recipe.lr);
  recipe.weight_decay = options.weight_decay.value_or(recipe.weight_decay);
  recipe.batch_size = options.batch_size;
  recipe.epochs = options.epochs;
  recipe.flip = options.flip;
  recipe.shift = options.shift;
  recipe.image_size = options.image_size;
  recipe.augment = options.augment;
  recipe.transform = options.transform;
  recipe.schedule = options.schedule;
  if (options.decay_on != "all" && options.decay_on != "weights")
    fail(name, "decay_on must be all or weights, but is '{}'", options.decay_on);
  recipe.decays_vectors = options.decay_on == "all";
  recipe.label_smoothing = options.label_smoothing;
  recipe.clip = options.clip;
  recipe.backbones = options.backbones;
}

}  // namespace

Recipe recipe_from(const std::string& name, const Task& task, TaskKind kind, const RecipeOptions& options) {
  kind = task.kind.value_or(kind);
  Recipe recipe{.model = name, .kind = model_kind(kind), .task = task_from(name, kind, task), .open = task.open};
  take_options(recipe, options);
  return recipe;
}

void register_recipe(Recipe recipe) {
  std::deque<Recipe>& all = registered();
  const auto same =
      std::find_if(all.begin(), all.end(), [&](const Recipe& each) { return each.model == recipe.model; });
  if (same == all.end()) return all.push_back(std::move(recipe));
  // A program keeps working when a later release has a model of its name.
  if (!same->is_built_in) fail(recipe.model, "is registered twice");
  *same = std::move(recipe);
}

const std::deque<Recipe>& recipes() { return registered(); }

bool is_registered(const std::string& model) { return std::ranges::count(recipes(), model, &Recipe::model) > 0; }

const Recipe& recipe_for(const std::string& model) {
  std::string known;
  for (const Recipe& recipe : recipes()) {
    if (recipe.model == model) return recipe;
    known += (known.empty() ? "" : ", ") + recipe.model;
  }
  fail(model, "there is no such model. The models are {}", known);
}

}  // namespace train

void register_model(const std::string& name, const ModelBuilder& build, const Task& task, const RecipeOptions& recipe) {
  train::Recipe entry = train::recipe_from(name, task, TaskKind::Custom, recipe);
  entry.make = [build](const train::RunDescription& run) { return build(run.shape()); };
  train::register_recipe(std::move(entry));
}

void register_classifier(const std::string& name, const ModelBuilder& build, const RecipeOptions& recipe) {
  register_model(name, build, {.kind = TaskKind::Classification}, recipe);
}

void register_segmenter(const std::string& name, const ModelBuilder& build, const RecipeOptions& recipe) {
  register_model(name, build, {.kind = TaskKind::Segmentation}, recipe);
}

void register_detector(const std::string& name, const DetectorBuilder& build, bool masks, const RecipeOptions& recipe) {
  train::Recipe entry{.model = name,
                      .kind = train::ModelKind::Detector,
                      .task = train::detection(),
                      .detector = train::Detecting{.masks = masks},
                      .build_detector = build};
  train::take_options(entry, recipe);
  entry.make = [build](const train::RunDescription& run) -> std::unique_ptr<Module> {
    if (!run.detector) detail::fail(run.model, "the run does not say how its images are scaled");
    models::DetectorOptions options = run.detector->model_options(std::ssize(run.class_names));
    options.backbone = run.backbone;
    return build(options);
  };
  train::register_recipe(std::move(entry));
}

}  // namespace halftone
