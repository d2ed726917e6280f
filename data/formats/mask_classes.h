// Finding what the values in a folder's masks mean.
#pragma once

#include "data/files/files.h"
#include "data/formats/mask_files.h"

namespace halftone::detail {

/// Sets the listing's class names and its files' code: from the options, else from classes.txt in `root`, else from the
/// values in the training masks.
void find_classes(const Folder& root, const DatasetOptions& options, bool is_camvid_layout, MaskListing& listing);

}  // namespace halftone::detail
