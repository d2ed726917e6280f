// Folders with COCO's JSON, as the official archives unpack and as labelling tools export them.
#pragma once

#include "data/files/files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

bool holds_coco(const Folder& folder);
/// Reads the JSON and every image's header.
SceneListing list_coco(const Folder& folder);

}  // namespace halftone::detail
