// Finds the image that a table's row names.
#pragma once

#include <map>

#include "data/files/files.h"

namespace halftone::detail {

/// Looks in the folders of the row's split, then in the set's own folder, and then in its other subfolders, but never
/// in another split's: sets often number each split's images from 0.
class TableImageFinder {
 public:
  explicit TableImageFinder(const Folder& root);

  /// `name` may lack its extension, or differ in letter case. Throws if it is missing, or if two files fit alike.
  /// An absolute path from another machine is found by its longest end that fits.
  std::string find(const std::string& name, const std::string& split);

 private:
  /// The images in one subfolder of each of a group's folders: the name in lower case and the path, sorted.
  using Index = std::vector<std::pair<std::string, std::string>>;
  /// Empty if it is missing.
  std::string find_as_written(const std::string& name, const std::string& split);
  const Index& index_of(const std::string& group, const std::string& subfolder);

  std::map<std::string, std::vector<std::string>> groups_;  ///< Folders that rank alike, by split or by role.
  std::map<std::pair<std::string, std::string>, Index> indices_;
  std::map<std::string, std::string> foreign_names_;  ///< By the file that each was taken for.
};

}  // namespace halftone::detail
