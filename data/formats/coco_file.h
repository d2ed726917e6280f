// One file of COCO's JSON for detection.
#pragma once

#include <variant>

#include "data/sources/scene.h"

namespace halftone::detail {

/// Most files have numbers, and some have texts such as "im1".
using CocoId = std::variant<std::int64_t, std::string>;
std::string text_of_id(const CocoId& id);

struct CocoFile {
  std::vector<std::pair<CocoId, std::string>> categories;  ///< Ids and names, sorted by id.
  /// Sorted by id. A path is still the JSON's `file_name`, a label is a place among `categories`, and a missing size is
  /// 0. If any image's id is a text, the scenes are numbered from 1.
  std::vector<Scene> scenes;
};

/// Judges by the start of the file.
bool looks_like_coco(const std::string& path);
CocoFile read_coco_file(const std::string& path);

}  // namespace halftone::detail
