#include "data/formats/cityscapes.h"

#include <filesystem>

#include "core/base/check.h"
#include "data/codecs/image_file.h"

namespace halftone::detail {
namespace {

constexpr std::string_view kImages = "leftImg8bit";
constexpr std::string_view kLabels = "gtFine";

/// Returns the part's path, or "". File managers unpack each archive into a folder of its name, so that is tried too.
std::string find_part(const Folder& root, std::string_view part) {
  const std::string lower = lower_case(part);
  if (const std::string name = root.find_folder(lower); !name.empty()) return root.path_of(name);
  const std::string archive = root.find_folder(lower + "_trainvaltest");
  return archive.empty() ? "" : find_part(Folder(root.path_of(archive)), part);
}

Folder require_part(const Folder& root, std::string_view part) {
  const std::string path = find_part(root, part);
  if (path.empty()) fail(root.path, "is Cityscapes without {0}/. Unpack {0}_trainvaltest.zip there", part);
  return Folder(path);
}

LabelCode label_ids() {
  constexpr int kLastId = 33;
  LabelCode code;
  code.meaning.fill(LabelCode::kInvalid);
  std::fill_n(code.meaning.begin(), kLastId + 1, kIgnoredLabel);
  for (int index = 0; const CityscapesClass& each : cityscapes_classes()) code.meaning[each.id] = index++;
  code.valid = fmt::format("Cityscapes' labelIds are 0 to {}", kLastId);
  return code;
}

std::vector<MaskedFile> list_split(const Folder& images, const Folder& labels, const std::string& split,
                                   ImageTypes types, std::vector<std::string>& stray) {
  if (images.find_folder(split).empty()) return {};
  const auto ids = std::make_shared<const LabelCode>(label_ids());
  const auto train_ids = std::make_shared<const LabelCode>(LabelCode::plain(std::ssize(cityscapes_classes())));
  const Folder cities(images.path_of(images.find_folder(split)));
  for (const std::string& name : cities.files) stray.push_back(cities.path_of(name));
  std::vector<MaskedFile> files;
  for (const std::string& city : cities.folders) {
    const Folder frames(cities.path_of(city));
    for (const std::string& name : frames.files) {
      const std::size_t suffix = name.rfind(fmt::format("{}.", kCityscapesImageSuffix));
      if (suffix == std::string::npos || !has_image_extension(name, types)) {
        stray.push_back(frames.path_of(name));
        continue;
      }
      const std::string stem = labels.path_of(fmt::format("{}/{}/{}_{}", split, city, name.substr(0, suffix), kLabels));
      const MaskedFile official{frames.path_of(name), stem + "_labelIds.png", ids};
      const MaskedFile converted{frames.path_of(name), stem + "_labelTrainIds.png", train_ids};
      std::error_code error;
      const bool only_converted =
          !std::filesystem::exists(official.mask, error) && std::filesystem::exists(converted.mask, error);
      files.push_back(only_converted ? converted : official);
    }
  }
  return files;
}

}  // namespace

const std::vector<CityscapesClass>& cityscapes_classes() {
  static const std::vector<CityscapesClass> classes{{"road", 7, {128, 64, 128}},
                                                    {"sidewalk", 8, {244, 35, 232}},
                                                    {"building", 11, {70, 70, 70}},
                                                    {"wall", 12, {102, 102, 156}},
                                                    {"fence", 13, {190, 153, 153}},
                                                    {"pole", 17, {153, 153, 153}},
                                                    {"traffic light", 19, {250, 170, 30}},
                                                    {"traffic sign", 20, {220, 220, 0}},
                                                    {"vegetation", 21, {107, 142, 35}},
                                                    {"terrain", 22, {152, 251, 152}},
                                                    {"sky", 23, {70, 130, 180}},
                                                    {"person", 24, {220, 20, 60}},
                                                    {"rider", 25, {255, 0, 0}},
                                                    {"car", 26, {0, 0, 142}},
                                                    {"truck", 27, {0, 0, 70}},
                                                    {"bus", 28, {0, 60, 100}},
                                                    {"train", 31, {0, 80, 100}},
                                                    {"motorcycle", 32, {0, 0, 230}},
                                                    {"bicycle", 33, {119, 11, 32}}};
  return classes;
}

std::vector<std::string> cityscapes_class_names() {
  std::vector<std::string> names;
  for (const CityscapesClass& each : cityscapes_classes()) names.emplace_back(each.name);
  return names;
}

bool holds_cityscapes(const Folder& folder) {
  return !find_part(folder, kImages).empty() || !find_part(folder, kLabels).empty();
}

void refuse_part_of_cityscapes(const Folder& folder) {
  std::error_code error;
  const std::string name = std::filesystem::canonical(folder.path, error).filename();
  if ((name == kImages || name == kLabels) && !holds_cityscapes(folder)) {
    fail(folder.path, "is one part of Cityscapes. Give the folder that holds both {} and {}", kImages, kLabels);
  }
}

MaskListing list_cityscapes(const Folder& folder, ImageTypes types) {
  const Folder images = require_part(folder, kImages);
  const Folder labels = require_part(folder, kLabels);
  MaskListing listing{"cityscapes", cityscapes_class_names(), {}, {}};
  std::vector<std::string> stray;
  listing.splits.push_back({"train", list_split(images, labels, "train", types, stray)});
  if (listing.splits.front().files.empty()) {
    fail(images.path, "has no training images; the layout is train/CITY/NAME{}.png", kCityscapesImageSuffix);
  }
  if (std::vector<MaskedFile> files = list_split(images, labels, "val", types, stray); !files.empty()) {
    listing.splits.push_back({"val", std::move(files)});
  } else {
    listing.warnings.emplace_back("there is no val split");
  }
  warn_of(stray, "ignored files that are not a city's images:", listing.warnings);
  return listing;
}

}  // namespace halftone::detail
