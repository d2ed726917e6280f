#pragma once

#include <halftone/data/dataset.h>

namespace halftone::train {

/// open_dataset(), or made-up images of 10 classes if `path` is "synthetic". Those come with a warning that says so.
DataSplits open_data(const std::string& path, std::int64_t image_size);

/// What a model is scored on: the test split, or else the training set.
struct ScoredSplit {
  const char* name;
  const Dataset& dataset;
};

inline ScoredSplit scored_split(const DataSplits& data) {
  return data.test.size() > 0 ? ScoredSplit{"test", data.test} : ScoredSplit{"train", data.train};
}

}  // namespace halftone::train
