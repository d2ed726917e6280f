#include "train/tasks/prediction_output.h"

#include "core/base/check.h"
#include "data/formats/cityscapes.h"

namespace halftone::train {

OutputFolder::OutputFolder(const std::string& path) : path_(path.empty() ? "predictions" : path) {
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error) detail::fail(path_.string(), "cannot be created: {}", error.message());
}

std::string OutputFolder::claim_name(const std::string& image_path) {
  std::string name = std::filesystem::path(image_path).stem();
  if (name.ends_with(detail::kCityscapesImageSuffix)) name.resize(name.size() - detail::kCityscapesImageSuffix.size());
  const std::string& owner = image_by_name_.try_emplace(name, image_path).first->second;
  if (owner != image_path)
    detail::fail(image_path, "its files would replace those of {}. Give it another --out", owner);
  return name;
}

}  // namespace halftone::train
