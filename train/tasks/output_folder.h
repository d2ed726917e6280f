#pragma once

#include <filesystem>
#include <map>

namespace halftone::train {

/// Where predictions are written.
class OutputFolder {
 public:
  /// Creates it. An empty path means "predictions".
  explicit OutputFolder(const std::string& path);

  /// Returns the stem for an image's output files. Throws if another image already has that stem.
  std::string claim_name(const std::string& image_path);
  std::string path_of(const std::string& file) const { return path_ / file; }
  /// Cityscapes' evaluator wants exactly one file whose name starts with the frame's, so the overlay's does not.
  std::string overlay_path(const std::string& name) const { return path_of("overlay_" + name + ".png"); }

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string> image_by_name_;
};

}  // namespace halftone::train
