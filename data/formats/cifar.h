// CIFAR-10 and CIFAR-100, in their binary and Python versions.
#pragma once

#include <halftone/data/dataset.h>

#include "data/files/files.h"

namespace halftone::detail {

bool holds_cifar10(const Folder& folder);
bool holds_cifar100(const Folder& folder);
bool holds_binary_cifar(const Folder& folder);

// From the file in `folder` that is named `archive`, unless that is empty.
DataSplits open_cifar10(const Folder& folder, const std::string& archive);
DataSplits open_cifar100(const Folder& folder, const std::string& archive);

}  // namespace halftone::detail
