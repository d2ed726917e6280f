// Cityscapes, as leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip unpack.
#pragma once

#include "data/files/files.h"
#include "data/formats/mask_files.h"

namespace halftone::detail {

struct CityscapesClass {
  const char* name;
  std::uint8_t id;  ///< In labelIds files.
  std::array<std::uint8_t, 3> color;
};

/// The 19 classes that the benchmark scores, in the order of their train ids.
const std::vector<CityscapesClass>& cityscapes_classes();
std::vector<std::string> cityscapes_class_names();

/// Ends an image's name, before the extension.
constexpr std::string_view kCityscapesImageSuffix = "_leftImg8bit";

/// Whether it has the images, the labels or both.
bool holds_cityscapes(const Folder& folder);
/// Throws for leftImg8bit or gtFine itself, which would pass for class folders with a class for each city.
void refuse_part_of_cityscapes(const Folder& folder);

/// Lists train and val, since the masks of test hold no labels. Opens no file.
MaskListing list_cityscapes(const Folder& folder, ImageTypes types);

}  // namespace halftone::detail
