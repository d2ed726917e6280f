#pragma once

#include <halftone/core/module.h>

namespace halftone::train {

/// Loads what fits, so that a head of another size keeps its fresh weights, and tells `warn` about the rest. Throws if
/// most of the model is not in the file. `path` is for messages.
void load_pretrained(Module& model, const StateDict& weights, const std::string& path,
                     const std::function<void(const std::string&)>& warn);

}  // namespace halftone::train
