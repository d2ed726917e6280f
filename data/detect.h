// Finding the data set at, or just below, the path that a user gave.
#pragma once

#include "data/files.h"

namespace halftone::detail {

enum class Format : std::uint8_t { Cifar10, Cifar100, Idx, ImageFolder };

struct Detected {
  Format format;
  Folder folder;
};

/// Throws if there is none, or more than one.
Detected detect_dataset(const std::string& path);

}  // namespace halftone::detail
