#include "data/formats/yolo/yolo.h"

#include <set>

#include "data/codecs/image_file.h"
#include "data/files/text.h"
#include "data/formats/layout.h"
#include "data/formats/yolo/labels.h"
#include "data/formats/yolo/settings.h"

namespace halftone::detail {
namespace {

std::vector<std::string> yolo_settings_in(const Folder& root) {
  std::vector<std::string> paths;
  for (const std::string& name : root.files) {
    const bool is_yaml = is_one_of(extension_of(name), {".yaml", ".yml"});
    if (is_yaml && looks_like_yolo_settings(root.path_of(name))) paths.push_back(root.path_of(name));
  }
  return paths;
}

/// Empty if there is none.
std::string chosen_yolo_settings(const Folder& root, std::vector<std::string>& warnings) {
  std::vector<std::string> paths = yolo_settings_in(root);
  // It is read even if it has none of the keys, so that the error says what is wrong with it.
  std::string usual = root.path_of_file({"data.yaml"});
  if (paths.size() <= 1) return paths.empty() ? usual : paths.front();
  if (std::erase(paths, usual) == 0) fail(root.path, "has both {} and {}; give one", paths[0], paths[1]);
  warn_of(paths, "ignored", warnings);
  return usual;
}

/// Text files may as well be captions, so one of the first few must read like labels.
std::vector<LabelledFolder> yolo_folders(const Folder& root, bool may_lie_beside) {
  std::vector<LabelledFolder> places = labelled_folders(root, {"labels"}, ".txt", may_lie_beside);
  int tries = 100;
  for (const LabelledFolder& place : places) {
    // labels/ beside images/ is YOLO's, even if its files are empty or damaged.
    if (place.labels != place.images) return places;
    const Folder folder(place.labels);
    for (const std::string& name : folder.files) {
      if (extension_of(name) == ".txt" && tries-- > 0 && looks_like_yolo_labels(folder.path_of(name))) return places;
    }
  }
  return {};
}

/// Where an image's label file is, if it has one. Ultralytics puts labels/ for the last images/ in its path, and
/// Darknet keeps the file beside the image.
std::string yolo_label_path(const std::string& image) {
  const std::string beside = without_extension(image) + ".txt";
  const std::string lower = "/" + lower_case(beside);
  for (const std::string& name : image_folder_names()) {
    const std::size_t start = lower.rfind("/" + name + "/");
    if (start == std::string::npos) continue;
    for (const char* labels : {"labels", "Labels", "LABELS"}) {
      std::string path = std::string(beside).replace(start, name.size(), labels);
      if (is_file(path)) return path;
    }
  }
  return is_file(beside) ? beside : "";
}

/// Fills in what a YAML file would have said, from the folders and from a file of class names.
void complete_yolo_settings(const Folder& root, YoloSettings& settings, std::vector<std::string>& warnings) {
  const std::vector<LabelledFolder> places = yolo_folders(root, true);
  std::vector<std::string> stray;
  std::vector<std::string> holders{root.path, root.path_of_folder({"labels"})};
  for (const LabelledFolder& place : places) {
    const std::size_t split =
        place.split.empty() ? 0 : std::ranges::find(kSplitNames, place.split) - kSplitNames.begin();
    for (std::string& image : yolo_images_in(place.images, place.images != place.labels, stray))
      settings.images[split].push_back(std::move(image));
    holders.push_back(place.labels);
  }
  warn_of(stray, "ignored entries that are not images:", warnings);
  for (const std::string& holder : holders) {
    if (!settings.class_names.empty() || !is_folder(holder)) continue;
    const std::string path =
        Folder(holder).path_of_file({"classes.txt", "obj.names", "classes.names", "_darknet.labels"});
    if (!path.empty()) settings.class_names = read_name_list(path);
  }
}

/// Names the text files among the `used` ones that belong to no image.
void warn_of_orphans(const std::set<std::string>& used, std::vector<std::string>& warnings) {
  std::set<std::string> folders;
  for (const std::string& path : used) folders.insert(path.substr(0, path.rfind('/')));
  std::vector<std::string> orphans;
  for (const std::string& path : folders) {
    const Folder folder(path);
    for (const std::string& name : folder.files) {
      const std::string file = folder.path_of(name);
      if (extension_of(name) == ".txt" && !used.contains(file) && looks_like_yolo_labels(file)) orphans.push_back(file);
    }
  }
  warn_of(orphans, "ignored label files whose images are in no split:", warnings);
}

}  // namespace

std::string yolo_mark(const Folder& root, bool may_lie_beside) {
  if (const std::vector<std::string> paths = yolo_settings_in(root); !paths.empty()) return paths.front();
  const std::vector<LabelledFolder> places = yolo_folders(root, may_lie_beside);
  return places.empty() ? "" : places.front().labels;
}

SceneListing list_yolo(const Folder& root, const std::string& settings_name) {
  SceneListing listing{"yolo"};
  const std::string path =
      settings_name.empty() ? chosen_yolo_settings(root, listing.warnings) : root.path_of(settings_name);
  YoloSettings settings = path.empty() ? YoloSettings() : read_yolo_settings(path, listing.warnings);
  const auto is_empty = [&] { return std::ranges::all_of(settings.images, &std::vector<std::string>::empty); };
  if (is_empty()) complete_yolo_settings(root, settings, listing.warnings);
  if (is_empty() || (settings.images[0].empty() && !settings.images[1].empty() && !settings.images[2].empty()))
    fail(path.empty() ? root.path : path, "has no training images");
  if (settings.keypoint_values > 0) listing.warnings.push_back(fmt::format("ignored the keypoints of {}", path));

  const std::int64_t classes = settings.class_names.empty() ? kMostYoloClasses : std::ssize(settings.class_names);
  std::int64_t largest_label = 0;
  std::set<std::string> used;
  std::vector<std::string> unlabelled;
  for (std::size_t split = 0; split < kSplitNames.size(); ++split) {
    const std::vector<std::string>& images = settings.images[split];
    if (images.empty()) continue;
    std::vector<Scene> scenes(images.size());
    std::vector<std::string> labels(images.size());
    const auto read = [&](std::int64_t i) {
      scenes[i].path = images[i];
      labels[i] = yolo_label_path(images[i]);
      const ImageShape shape = read_image(images[i], Reading::Header).shape;
      if (!labels[i].empty()) scenes[i].objects = read_yolo_labels(labels[i], shape, classes, settings.keypoint_values);
      scenes[i].shape = {3, shape.height, shape.width};
    };
    read_each(std::ssize(images), read, listing.problems);
    for (std::size_t i = 0; i < images.size(); ++i) {
      labels[i].empty() ? unlabelled.push_back(images[i]) : static_cast<void>(used.insert(labels[i]));
      for (const SceneObject& object : scenes[i].objects) largest_label = std::max(largest_label, object.label);
    }
    listing.splits.push_back({std::string(kSplitNames[split]), std::move(scenes)});
  }
  if (settings.class_names.empty()) settings.class_names = numbered_classes(largest_label);
  for (const std::string& name : settings.class_names) listing.categories.add(name, std::ssize(listing.categories.ids));
  warn_of(unlabelled, "images without a label file are read as having no objects:", listing.warnings);
  warn_of_orphans(used, listing.warnings);
  settle_splits(listing);
  return listing;
}

}  // namespace halftone::detail
