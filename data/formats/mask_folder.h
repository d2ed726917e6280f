// Folders of images, beside folders of masks with the same names.
#pragma once

#include "data/files/files.h"
#include "data/formats/mask_files.h"

namespace halftone::detail {

bool holds_mask_folders(const Folder& folder);
/// Also whether the folder of masks has any pictures: COCO's has the same name.
bool holds_mask_files(const Folder& folder);
/// Without classes. Opens no file.
MaskListing list_mask_pairs(const Folder& folder);

/// Reads the training masks, to find the classes and the void label. Those that cannot be read are passed over here.
MaskListing list_mask_folders(const Folder& folder, const DatasetOptions& options);

}  // namespace halftone::detail
