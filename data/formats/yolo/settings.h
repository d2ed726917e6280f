// YOLO's data.yaml.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace halftone::detail {

struct YoloSettings {
  std::vector<std::string> class_names{};
  std::int64_t keypoint_values = 0;                  ///< After each box of a set of poses.
  std::array<std::vector<std::string>, 3> images{};  ///< The paths of each of kSplitNames.
};

/// Judges by its keys, so that a damaged file is recognised too.
bool looks_like_yolo_settings(const std::string& path);
/// Also lists the images that it points to.
YoloSettings read_yolo_settings(const std::string& path, std::vector<std::string>& warnings);

/// Those in a folder, and with `recurses` below it. Adds other files than label files to `stray`.
std::vector<std::string> yolo_images_in(const std::string& folder, bool recurses, std::vector<std::string>& stray);

}  // namespace halftone::detail
