// Filling in flags from a file.
#pragma once

#include <CLI/CLI.hpp>

#include "train/base/record.h"

namespace halftone::cli {

/// A file is a JSON object, or lines of `flag = value` that may have a section for each command.
train::Record read_config(const std::string& path, const std::string& command);

/// Sets the flags that are still unset. `source` is for messages.
void fill_in(CLI::App& command, const train::Record& settings, const std::string& source);

}  // namespace halftone::cli
