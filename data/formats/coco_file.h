// One file of COCO's JSON for detection.
#pragma once

#include <map>

#include "data/sources/scene.h"

namespace halftone::detail {

struct CocoFile {
  std::map<std::int64_t, std::string> category_names;  ///< By id.
  /// Sorted by id. A path is still the JSON's `file_name`, a label its `category_id`, and a missing size is 0.
  std::vector<Scene> scenes;
};

/// Judges by the start of the file.
bool looks_like_coco(const std::string& path);
CocoFile read_coco_file(const std::string& path);

}  // namespace halftone::detail
