#pragma once

#include <halftone/data/dataset.h>

namespace halftone::train {

/// A weight for each of the set's classes, from the entries of `--class-weights`. Empty if there are none.
std::vector<double> class_weights_for(const std::vector<std::string>& pieces, const Dataset& train);

}  // namespace halftone::train
