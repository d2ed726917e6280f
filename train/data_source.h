#pragma once

#include <halftone/data/dataset.h>

namespace halftone::train {

/// open_dataset(), or made-up images of 10 classes if `path` is "synthetic". Those come with a warning that says so.
DataSplits open_data(const std::string& path, std::int64_t image_size);

}  // namespace halftone::train
