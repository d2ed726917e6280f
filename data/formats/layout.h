// What the formats with label files share: the names of splits and folders, and lists of classes.
#pragma once

#include <array>

#include "data/files/files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

constexpr std::array<std::string_view, 3> kSplitNames{"train", "val", "test"};

/// The split that a word of `name` stands for, as in "valid", "train2017" and "trainLabels.csv". Empty if none does.
std::string split_of(std::string_view name);
/// In lower case, what a folder of images is called.
const std::vector<std::string>& image_folder_names();

struct LabelledFolder {
  std::string split;  ///< Empty if the set has no folders for splits.
  std::string images;
  std::string labels;  ///< The same as `images` if each label file lies beside its image.
};

/// The places for files with this `extension`, in the order of kSplitNames: SPLIT/images/ beside SPLIT/LABELS/,
/// images/SPLIT/ beside LABELS/SPLIT/, or images/ beside LABELS/. With `may_lie_beside`, also the images' own folder.
/// Empty unless one of them has such a file.
std::vector<LabelledFolder> labelled_folders(const Folder& root, const std::vector<std::string>& label_folder_names,
                                             std::string_view extension, bool may_lie_beside);

/// Of a file with one class a line. Throws if it has none, or one twice.
std::vector<std::string> read_name_list(const std::string& path);
/// Throws, naming `path`, for a name that is given twice.
void require_distinct(const std::vector<std::string>& class_names, const std::string& path);
/// For classes that are collected from the labels, where "Cat" beside "cat" is probably a slip.
void warn_of_case_twins(const std::vector<std::string>& class_names, std::vector<std::string>& warnings);
/// Names the images of another split that are also in the training split.
void warn_of_overlap(const std::vector<std::string>& train, const std::vector<std::string>& other,
                     std::vector<std::string>& warnings);

/// Numbers the scenes, makes a lone split the training split, and warns of a missing or an overlapping test split.
void settle_splits(SceneListing& listing);

}  // namespace halftone::detail
