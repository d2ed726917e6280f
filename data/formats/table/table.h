// Tables of image files with their labels, as spreadsheets save them.
#pragma once

#include "data/formats/image_folder.h"

namespace halftone::detail {

/// Images with several labels or with numbers. An image's "label" in `images` is its row of `values`.
struct TargetListing {
  ImageListing images;
  std::vector<std::string> names;  ///< Of a row's values. Empty if each image has one class after all, in `images`.
  std::vector<float> values;
  bool is_multi_label = false;
};

bool has_table_extension(std::string_view name);
/// The first table in `root` or in a split's folder there; empty if there is none.
std::string table_mark(const Folder& root);
/// `table_name` is the name of a table in that folder, or empty to look for them. Opens no image.
TargetListing list_tables(const Folder& given_root, const std::string& table_name, const DatasetOptions& options);

/// As open_image_folder(), but each image has an FP32 target.
DataSplits open_with_targets(TargetListing listing, const DatasetOptions& options);

}  // namespace halftone::detail
