// Finding the data set at, or just below, the path that a user gave.
#pragma once

#include "data/files/files.h"

namespace halftone::detail {

enum class Format : std::uint8_t {
  Cifar10,
  Cifar100,
  Idx,
  ImageFolder,
  Omniglot,
  Cityscapes,
  MaskFolder,
  Coco,
  CityscapesInstances,
  InstanceFolder
};

struct Detected {
  Format format;
  Folder folder;
  std::string archive{};  ///< The name of the file in that folder which holds the set, if it is packed.
};

/// Throws if there is none, or more than one. See DatasetOptions for `objects`.
Detected detect_dataset(const std::string& path, bool objects);

}  // namespace halftone::detail
