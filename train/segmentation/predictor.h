#pragma once

#include <filesystem>
#include <map>

#include "train/segmentation/scanner.h"

namespace halftone::train {

/// Writes an image's labels, and the image with their colours over it.
class MaskPredictor {
 public:
  MaskPredictor(Module& model, const RunDescription& run, const Predicting& wanted);

  /// The paths of the `labels` and the `overlay`, and the `classes` that cover the most of the image.
  Record operator()(const std::string& path);

 private:
  /// Throws if another image has had it.
  std::string claim_name(const std::string& path);

  RunDescription run_;
  Scanner scanner_;
  std::int64_t top_;
  std::filesystem::path folder_;
  bool is_cityscapes_;
  std::map<std::string, std::string> path_by_name_;
};

}  // namespace halftone::train
