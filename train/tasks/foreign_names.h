// A reference model has the parameter names of one library, and others publish weights for it under theirs.
#pragma once

#include <halftone/core/module.h>

namespace halftone::train {

/// Renames what the weights have in timm's, torchvision's or the transformers package's names for this model.
StateDict from_foreign_names(StateDict weights, const Module& model);

}  // namespace halftone::train
