// IDX files, plain or gzip, under MNIST's names.
#pragma once

#include <halftone/data/dataset.h>

#include "data/files/files.h"

namespace halftone::detail {

bool holds_idx(const Folder& folder);
DataSplits open_idx(const Folder& folder);

}  // namespace halftone::detail
