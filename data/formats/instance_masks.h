// Sets in which a mask file gives each object's pixels a number of their own. Listing one decodes all masks.
#pragma once

#include "data/files/files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// From gtFine's instanceIds, in the 8 classes that have instances.
SceneListing list_cityscapes_instances(const Folder& folder);

bool holds_penn_fudan(const Folder& folder);
/// In folders of images and masks, every value but 0 and the void label is an object of the one class.
SceneListing list_instance_folders(const Folder& folder, const DatasetOptions& options);

}  // namespace halftone::detail
