// The scores that follow from counting samples or pixels by their true and their predicted class.
#pragma once

#include "train/base/record.h"

namespace halftone::train {

/// In percent to four decimals, or NaN if `all` is 0.
inline double percent_of(std::int64_t part, std::int64_t all) {
  return all > 0 ? rounded(100 * static_cast<double>(part) / static_cast<double>(all), 4) : NAN;
}

/// The matrix of more classes than this is left out of the results, since it grows with their square.
constexpr std::int64_t kMostConfusedClasses = 1000;

/// `class_accuracy` by name, which is null for a class without samples.
inline Record class_accuracy(const std::vector<std::string>& names, const std::vector<std::int64_t>& hits,
                             const std::vector<std::int64_t>& counts) {
  Record::object_t by_name;
  // Appended without looking for the key, which takes linear time. Class names are distinct.
  for (std::size_t i = 0; i < names.size(); ++i)
    by_name.emplace_back(names[i], counts[i] > 0 ? Record(percent_of(hits[i], counts[i])) : Record());
  return by_name;
}

}  // namespace halftone::train
