// Recognises the formats that keep their labels in files of their own: VOC, YOLO and tables. Their folders may look
// like class folders or like folders of masks as well.
#pragma once

#include "data/opening/open_dataset.h"

namespace halftone::detail {

struct Marked {
  Format format;
  std::string mark;  ///< The file or folder that shows it.

  /// Such as "yolo (pets/data.yaml)".
  std::string text() const;
};

/// A table, and label files that lie beside their images, count only if the folder `is_meant`. In any other folder they
/// may be part of a class.
std::vector<Marked> label_formats_in(const Folder& folder, bool is_meant);
/// Throws if there is more than one.
Detected the_only_label_format(const Folder& folder, const std::vector<Marked>& formats);
/// For a folder that is read in another format. `read_as` names that.
std::string warning_of_other(const Folder& folder, const Marked& other, std::string_view read_as);

/// A set that is given by its mark, such as data.yaml or Annotations/, which chooses among a folder's formats.
std::optional<Detected> detect_by_mark(const std::string& path);

/// Whether at least `least` subfolders hold images, and are not named for parts of a layout or all for splits.
bool has_class_folders(const Folder& folder, std::size_t least);

}  // namespace halftone::detail
