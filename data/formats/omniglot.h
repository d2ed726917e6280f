// Omniglot: images_background/ALPHABET/CHARACTER/*.png, and the same in images_evaluation/.
#pragma once

#include "data/formats/image_folder.h"

namespace halftone::detail {

/// Also true of one of the two parts, whose alphabets would otherwise be taken for classes.
bool holds_omniglot(const Folder& folder);

/// A class is named ALPHABET/CHARACTER. A part that is alone is the training split.
ImageListing list_omniglot(const Folder& folder);

}  // namespace halftone::detail
