// YOLO: a text file of boxes or polygons for each image, and a data.yaml that names the classes and the splits.
#pragma once

#include "data/files/files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// The YAML file or the folder of labels that makes `root` a YOLO set; empty if it is none. Text files that lie beside
/// their images count only with `may_lie_beside`.
std::string yolo_mark(const Folder& root, bool may_lie_beside);
/// Reads every label file and every image's header. `settings_name` is the name of a YAML file in `root`, or empty to
/// look for one.
SceneListing list_yolo(const Folder& root, const std::string& settings_name);

}  // namespace halftone::detail
