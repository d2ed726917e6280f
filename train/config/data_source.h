#pragma once

#include <halftone/data/dataset.h>
#include <halftone/layers/size2d.h>

namespace halftone::train {

struct DataRequest {
  std::string path;
  DatasetOptions options;
  std::optional<Size2d> synthetic_size{};  ///< The size of synthetic images with masks.
  /// Lists only the files that release 0.1.0 did, so that one of its runs keeps its samples.
  bool as_first_release = false;

  bool is_synthetic() const { return path == "synthetic"; }
  /// As open_dataset().
  DataSplits open() const;
};

// Made-up data, which is the same for every seed and comes with a warning that says what it is.
/// Images of 10 classes.
DataSplits synthetic_images(const DataRequest& request);
/// Images with masks, of 19 classes unless the request has a number.
DataSplits synthetic_masks(const DataRequest& request);
/// Wide and tall images with objects of 3 classes.
DataSplits synthetic_scenes();

/// What a model is scored on: the test split, or else the training set.
struct ScoredSplit {
  std::string name;
  const Dataset& dataset;
};

inline ScoredSplit scored_split(const DataSplits& data) {
  return data.test.size() > 0 ? ScoredSplit{data.test_name, data.test} : ScoredSplit{"train", data.train};
}

}  // namespace halftone::train
