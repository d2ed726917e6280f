// Pairs a VOC set's images with their label files, and sorts them into splits.
#pragma once

#include "data/formats/layout.h"
#include "data/formats/mask_files.h"

namespace halftone::detail {

enum class VocPart : std::uint8_t { Boxes, ClassMasks, ObjectMasks };

/// Empty if the set does not have this part.
std::vector<LabelledFolder> voc_folders(const Folder& root, VocPart part, bool may_lie_beside = true);

/// Each file's `mask` is its label file, which for boxes is XML. Either path may be of a file that is missing. "train"
/// comes first, and the classes are unset. Opens only the lists in ImageSets/.
MaskListing list_voc_pairs(const Folder& root, VocPart part);

/// The label files of this part by their images' paths, whatever their splits.
std::map<std::string, std::string> voc_labels_by_image(const Folder& root, VocPart part);

}  // namespace halftone::detail
