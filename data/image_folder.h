// Folders of PNG and JPEG files, one for each class.
#pragma once

#include <halftone/data/dataset.h>

#include "data/files.h"

namespace halftone::detail {

struct LabelledFiles {
  std::vector<std::string> paths;
  std::vector<std::int64_t> labels;
};

/// In the order of torchvision's ImageFolder. `train` is never empty.
struct ImageListing {
  std::vector<std::string> class_names;
  LabelledFiles train;
  LabelledFiles test;
  std::vector<std::string> warnings;
};

/// Whether it has a train/ that is a split, and not a class of vehicles.
bool holds_split_folders(const Folder& folder);

/// Opens no file.
ImageListing list_images(const Folder& folder);

/// Reads headers to find the shape. Pixels are decoded when they are asked for.
DataSplits open_image_folder(const Folder& folder, const DatasetOptions& options);

}  // namespace halftone::detail
