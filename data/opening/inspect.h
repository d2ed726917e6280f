// Reads a whole data set and reports on it, for `halftone data check`.
#pragma once

#include <halftone/data/dataset.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace halftone::detail {

struct SplitReport {
  std::string name;  ///< "train" or "test", or with masks or objects also "val".
  std::int64_t samples;
  std::vector<std::pair<std::string, std::int64_t>> class_counts;  ///< In label order: images, pixels or objects.
  std::optional<std::int64_t> ignored_pixels{};                    ///< Only with masks.
  std::optional<std::int64_t> crowds{};                            ///< Only with objects, and not counted among those.
};

struct DataReport {
  std::string format;
  std::string image_shape;  ///< "3x32x32", "3 channels, mixed sizes", or "unknown" if no image can be read.
  std::vector<SplitReport> splits;
  std::vector<std::string> warnings;
  std::vector<std::string> problems;   ///< One for each image or mask that cannot be read. The splits still count it.
  std::vector<std::string> numbers{};  ///< The names of a table's columns, if its labels are numbers.
};

/// Throws if the format is not recognised, or a file that describes the whole set is broken.
DataReport inspect_dataset(const std::string& path, DatasetOptions options = {});

}  // namespace halftone::detail
