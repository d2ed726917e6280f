// Finding the parts of a model that the trainer knows nothing about.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

/// Of its parameters and buffers.
std::set<std::string> tensor_names(const Module& model);

/// The names of the parameters whose shapes depend on the number of classes, or if there are none, of the last layer's.
/// It builds the model twice, and so draws random numbers.
std::set<std::string> head_parameters(const Recipe& recipe, const RunDescription& run);

/// Those under a child named `backbone` or `features`, or else all but the head's.
std::set<std::string> backbone_parameters(const Recipe& recipe, const RunDescription& run);

/// As many numbered classes as the head in these bare weights has. `run` describes all but the classes.
std::vector<std::string> classes_in(const Recipe& recipe, RunDescription run, const StateDict& weights,
                                    const std::string& path);

}  // namespace halftone::train
