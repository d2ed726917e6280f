#include "data/formats/omniglot.h"

#include <filesystem>

namespace halftone::detail {
namespace {

constexpr std::string_view kBackground = "images_background";
constexpr std::string_view kEvaluation = "images_evaluation";

/// Some programs unpack an archive into a folder of its name, which then holds another.
Folder part_of(const Folder& folder, std::string_view name) {
  const std::string found = folder.find_folder(name);
  return found.empty() ? folder : Folder(folder.path_of(found));
}

}  // namespace

bool holds_omniglot(const Folder& folder) {
  std::error_code ignored;
  const std::string own = lower_case(std::filesystem::canonical(folder.path, ignored).filename().string());
  return own == kBackground || own == kEvaluation || !folder.find_folder(kBackground).empty() ||
         !folder.find_folder(kEvaluation).empty();
}

ImageListing list_omniglot(const Folder& folder) {
  std::vector<Folder> parts;
  for (const std::string_view name : {kBackground, kEvaluation}) {
    if (!folder.find_folder(name).empty()) parts.push_back(part_of(part_of(folder, name), name));
  }
  if (parts.empty()) parts.push_back(folder);
  ImageListing listing = list_grouped_images(parts);
  listing.format = "omniglot";
  listing.drawings = true;
  return listing;
}

}  // namespace halftone::detail
