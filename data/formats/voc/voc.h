// Pascal VOC: an XML file of boxes for each image, and perhaps masks of its classes and of its objects.
#pragma once

#include "data/files/files.h"
#include "data/formats/mask_files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// The folder of XML files or masks that makes `root` a VOC set; empty if it is none. XML files that lie beside their
/// images count only with `may_lie_beside`.
std::string voc_mark(const Folder& root, bool may_lie_beside);
bool has_voc_class_masks(const Folder& root);

MaskListing list_voc_masks(const Folder& root, const DatasetOptions& options);
/// Boxes from the XML files. With `instance_masks`, or without XML, the images that have masks of their objects.
SceneListing list_voc_objects(const Folder& root, bool instance_masks);

}  // namespace halftone::detail
