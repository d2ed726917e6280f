// The binary version of CIFAR-10 and CIFAR-100.
#pragma once

#include <halftone/data/dataset.h>

#include "data/files.h"

namespace halftone::detail {

bool holds_cifar10(const Folder& folder);
bool holds_cifar100(const Folder& folder);
/// The Python version, which is recognised only to say what to download instead.
bool holds_pickled_cifar(const Folder& folder);

DataSplits open_cifar10(const Folder& folder);
DataSplits open_cifar100(const Folder& folder);

}  // namespace halftone::detail
