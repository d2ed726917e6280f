#include <map>

#include "data/codecs/image_file.h"
#include "data/formats/cityscapes.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

using std::int64_t;

/// Gives a mask's value an object's label and whether it is a crowd. The label 0 means that it is no object.
using Meaning = std::function<SceneObject(int value)>;

SceneListing read_masks(const MaskListing& masks, Categories categories, const Meaning& meaning) {
  SceneListing listing{masks.format, std::move(categories), {}, masks.warnings};
  for (const MaskSplit& split : masks.splits) {
    std::vector<Scene> scenes;
    for (const MaskedFile& file : split.files) scenes.push_back({file.image, std::ssize(scenes) + 1});
    const auto read = [&](int64_t i) {
      const ImageShape shape = checked_shape(split.files[i]);
      for (auto& [value, object] : objects_in(read_numbers(split.files[i].mask))) {
        const SceneObject meant = meaning(value);
        object.label = meant.label;
        object.is_crowd = meant.is_crowd;
        if (object.label != 0) scenes[i].objects.push_back(std::move(object));
      }
      scenes[i].shape = shape;
    };
    read_each(std::ssize(scenes), read, listing.problems);
    listing.splits.push_back({split.name, std::move(scenes)});
  }
  return listing;
}

/// Penn-Fudan has no official split, so this makes one.
void hold_out_every_third(MaskListing& masks) {
  constexpr std::size_t kMostHeldOut = 50;
  const std::vector<MaskedFile> all = masks.splits.front().files;
  if (all.size() == 1) return;
  masks.splits = {{"train", {}}, {"test", {}}};
  for (std::size_t i = 0; i < all.size(); ++i) {
    masks.splits[i % 3 == 0 && i / 3 < kMostHeldOut ? 1 : 0].files.push_back(all[i]);
  }
  std::erase(masks.warnings, "there is no test split");
}

}  // namespace

std::map<int, SceneObject> objects_in(const NumberedPixels& mask) {
  const auto [channels, height, width] = mask.shape;
  std::map<int, SceneObject> objects;
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t y = 0, end = 0; y < height; y = end) {
      const int value = mask.values[y * width + x];
      while (end < height && mask.values[end * width + x] == value) ++end;
      objects[value].pixels.append(x * height + y, x * height + end);
    }
  }
  for (auto& [value, object] : objects) {
    object.box = Rectangle::around(object.pixels, height);
    object.area = static_cast<double>(object.pixels.area());
  }
  return objects;
}

SceneListing list_cityscapes_instances(const Folder& folder, ImageTypes types) {
  constexpr int kFirstWithInstances = 24;
  // An instance has its class's id times this, plus its number. A group that was not told apart has the bare id.
  constexpr int kInstancesPerClass = 1000;
  MaskListing masks = list_cityscapes(folder, types);
  for (MaskSplit& split : masks.splits) {
    for (MaskedFile& file : split.files) file.mask = file.mask.substr(0, file.mask.rfind('_')) + "_instanceIds.png";
  }
  Categories categories;
  for (const CityscapesClass& each : cityscapes_classes()) {
    if (each.id >= kFirstWithInstances) categories.add(each.name, each.id);
  }
  return read_masks(masks, categories, [&ids = categories.ids](int value) {
    const bool is_crowd = value < kInstancesPerClass;
    const auto found = std::find(ids.begin(), ids.end(), is_crowd ? value : value / kInstancesPerClass);
    return SceneObject{.label = found == ids.end() ? 0 : found - ids.begin(), .is_crowd = is_crowd};
  });
}

bool holds_penn_fudan(const Folder& folder) {
  return !folder.find_folder("pngimages").empty() && !folder.find_folder("pedmasks").empty();
}

SceneListing list_instance_folders(const Folder& folder, const DatasetOptions& options, ImageTypes types) {
  MaskListing masks = list_mask_pairs(folder, types);
  masks.format = "instance_folder";
  if (holds_penn_fudan(folder)) hold_out_every_third(masks);
  Categories categories;
  categories.add(holds_penn_fudan(folder) ? "person" : "object", 1);
  return read_masks(masks, categories,
                    [&](int value) { return SceneObject{.label = value == 0 || value == options.void_label ? 0 : 1}; });
}

}  // namespace halftone::detail
