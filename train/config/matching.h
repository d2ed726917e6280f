// Fitting data to a run that was described from other data.
#pragma once

#include "train/config/run_description.h"

namespace halftone::train {

/// Whether the classes are known only by their numbers.
bool has_only_numbers(const std::vector<std::string>& class_names);

/// The set as the run's model takes it: grey files as RGB if need be, and the classes matched by name, or by position
/// where either side has only numbers. It may lack some of the run's classes, unless it `needs_all`. Throws, naming
/// `path`, for inputs of another shape and for a class that the run does not know.
Dataset matched_to(const RunDescription& run, const Dataset& data, const std::string& path, bool needs_all = false);

}  // namespace halftone::train
