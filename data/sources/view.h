// A Dataset of any kind that reads another's samples, and changes which they are or how they are labelled.
#pragma once

#include <halftone/data/dataset.h>

namespace halftone::detail {

/// What is empty stays as it is.
struct ViewChanges {
  std::vector<std::int64_t> samples{};
  std::vector<std::string> class_names{};
  std::vector<std::int64_t> new_labels{};  ///< For each of the set's classes, its place in `class_names`.
  bool as_rgb = false;                     ///< Repeats grey files' pixels in three channels.
};

Dataset view_of(const Dataset& dataset, ViewChanges changes);

}  // namespace halftone::detail
