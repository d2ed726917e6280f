// Folders of images, beside folders of masks with the same names.
#pragma once

#include "data/files/files.h"
#include "data/formats/mask_files.h"

namespace halftone::detail {

bool holds_mask_folders(const Folder& folder);
/// Also requires pictures in the folder of masks, because COCO's folder of JSON has the same name, annotations/.
bool holds_mask_files(const Folder& folder);
/// Pairs images with masks, and leaves the classes unset. Opens no file.
MaskListing list_mask_pairs(const Folder& folder);

/// Reads the training masks, to find the classes and the void label. Those that cannot be read are passed over here.
MaskListing list_mask_folders(const Folder& folder, const DatasetOptions& options);

}  // namespace halftone::detail
