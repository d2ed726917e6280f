// Where a VOC set's class names come from.
#pragma once

#include "data/formats/mask_classes.h"

namespace halftone::detail {

/// From a table of colours, class_names.txt or classes.txt. Empty if the set has none of them.
NamedClasses named_voc_classes(const Folder& root);
bool is_background_name(const std::string& name);

}  // namespace halftone::detail
