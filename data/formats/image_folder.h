// Folders of images, one for each class.
#pragma once

#include <halftone/data/dataset.h>

#include "data/codecs/image.h"
#include "data/files/files.h"

namespace halftone::detail {

struct LabelledFiles {
  std::string folder;
  std::vector<std::string> class_names;  ///< The class folders' paths, relative to `folder`.
  std::vector<std::string> paths;
  std::vector<std::int64_t> labels;
};

/// In the order of torchvision's ImageFolder, or of a table's rows. `train` is empty only if there are problems.
struct ImageListing {
  std::string format = "image_folder";
  bool drawings = false;  ///< The default for DatasetOptions::drawings.
  LabelledFiles train;
  LabelledFiles test;
  std::string test_name = "test";
  LabelledFiles val;  ///< Only beside a test split.
  std::vector<std::string> warnings;
  std::vector<std::string> problems;  ///< One for each row of a table whose image is missing. No split has those.
};

/// Whether it has a train/ that is a split, and not a class named "train".
bool holds_split_folders(const Folder& folder);

/// Opens no file. See DatasetOptions for `separate_classes`.
ImageListing list_images(const Folder& folder, bool separate_classes, ImageTypes types = ImageTypes::All);

/// Reads headers to find the shape. Pixels are decoded when they are asked for.
DataSplits open_image_folder(ImageListing listing, const DatasetOptions& options);

/// Omniglot has images_background/ALPHABET/CHARACTER/*.png, and the same in images_evaluation/. This is also true of
/// one of the two parts, whose alphabets would otherwise be taken for classes.
bool holds_omniglot(const Folder& folder);
/// A class is named ALPHABET/CHARACTER. A part that is alone is the training split.
ImageListing list_omniglot(const Folder& folder, ImageTypes types);

}  // namespace halftone::detail
