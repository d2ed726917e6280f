// One of YOLO's text files.
#pragma once

#include "data/sources/scene.h"

namespace halftone::detail {

constexpr std::int64_t kMostYoloClasses = 1 << 16;

/// Judges by the first line.
bool looks_like_yolo_labels(const std::string& path);
/// Each line is a class below `classes`, and then a box's centre and size or a polygon's corners, as shares of the
/// image's `shape`. If `keypoint_values` is not 0, so many more follow each box. An object's label is its class plus 1.
std::vector<SceneObject> read_yolo_labels(const std::string& path, const ImageShape& shape, std::int64_t classes,
                                          std::int64_t keypoint_values);

}  // namespace halftone::detail
