// Finding the data set at, or just below, the path that a user gave.
#pragma once

#include "data/files.h"

namespace halftone::detail {

enum class Format : std::uint8_t { Cifar10, Cifar100, Idx, ImageFolder, Cityscapes, MaskFolder };

struct Detected {
  Format format;
  Folder folder;

  bool has_masks() const { return format == Format::Cityscapes || format == Format::MaskFolder; }
};

/// Throws if there is none, or more than one.
Detected detect_dataset(const std::string& path);

}  // namespace halftone::detail
