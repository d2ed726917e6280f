// The models that the program's commands know by name.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

/// A recipe for `task`, without a way to build the model. `kind` stands for the task's own if that is unset.
Recipe recipe_from(const std::string& name, const Task& task, TaskKind kind, const RecipeOptions& options);

/// For the models whose training needs more than the public functions offer.
void register_recipe(Recipe recipe);

void register_built_in_models();
/// Names for --weights that fit a built-in model, or its usual backbone.
std::vector<std::string> known_weights_for(const std::string& model);

}  // namespace halftone::train
