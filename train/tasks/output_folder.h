#pragma once

#include <filesystem>
#include <map>

namespace halftone::train {

/// Where predictions are written.
class OutputFolder {
 public:
  /// Creates it. An empty path means "predictions".
  explicit OutputFolder(const std::string& path);

  /// What the files made from an image are named after. Throws if another image has had the name.
  std::string claim_name(const std::string& image_path);
  std::string path_of(const std::string& file) const { return path_ / file; }
  /// Cityscapes' evaluator wants exactly one file whose name starts with the frame's, so the overlay's does not.
  std::string overlay_path(const std::string& name) const { return path_of("overlay_" + name + ".png"); }

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string> image_by_name_;
};

}  // namespace halftone::train
