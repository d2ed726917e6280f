// Folders of PNG and JPEG files, one for each class.
#pragma once

#include <halftone/data/dataset.h>

#include "data/files/files.h"

namespace halftone::detail {

struct LabelledFiles {
  std::string folder;
  std::vector<std::string> class_names;  ///< The class folders' paths, relative to `folder`.
  std::vector<std::string> paths;
  std::vector<std::int64_t> labels;
};

/// In the order of torchvision's ImageFolder. `train` is never empty.
struct ImageListing {
  std::string format = "image_folder";
  bool drawings = false;  ///< The default for DatasetOptions::drawings.
  LabelledFiles train;
  LabelledFiles test;
  std::vector<std::string> warnings;
};

/// Whether it has a train/ that is a split, and not a class named "train".
bool holds_split_folders(const Folder& folder);

// These open no file.
/// See DatasetOptions for `separate_classes`.
ImageListing list_images(const Folder& folder, bool separate_classes);
/// For a training split and perhaps a test split, each with classes of its own in GROUP/CLASS folders.
ImageListing list_grouped_images(const std::vector<Folder>& splits);

/// Reads headers to find the shape. Pixels are decoded when they are asked for.
DataSplits open_image_folder(ImageListing listing, const DatasetOptions& options);

}  // namespace halftone::detail
