#pragma once

#include <halftone/core/module.h>

namespace halftone {

/// Writes the tensors in logical order. The file appears whole or not at all.
void save_safetensors(const std::string& path, const StateDict& tensors);

/// Reads every tensor onto the CPU. Headers past 100 MB are refused.
StateDict load_safetensors(const std::string& path);

}  // namespace halftone
