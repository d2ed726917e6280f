#include "train/tasks/prediction/output.h"

#include "core/base/check.h"
#include "data/formats/cityscapes.h"

namespace halftone::train {

OutputFolder::OutputFolder(const std::string& path) : path_(path.empty() ? "predictions" : path) {
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error) detail::fail(path_.string(), "cannot be created: {}", error.message());
}

std::string OutputFolder::claim_name(const PredictionInput& input) {
  const std::string& image_path = input.path;
  std::string name = std::filesystem::path(image_path).stem();
  if (name.ends_with(detail::kCityscapesImageSuffix)) name.resize(name.size() - detail::kCityscapesImageSuffix.size());
  // Class folders often number their files alike. Cityscapes' evaluator needs a frame's own name, which is unique.
  if (name == std::filesystem::path(image_path).stem()) name.insert(0, input.subfolder);
  std::replace(name.begin(), name.end(), '/', '_');
  if (input.sample) name += fmt::format("_{}", *input.sample);
  const std::string& owner = image_by_name_.try_emplace(name, image_path).first->second;
  if (owner != image_path)
    throw Error(fmt::format("its files would replace those of {}. Give it another --out", owner));
  return name;
}

}  // namespace halftone::train
