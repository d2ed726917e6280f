#include <filesystem>
#include <utility>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/formats/coco_file.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::array<const char*, 3> kSplits{"train", "val", "test"};

struct JsonFile {
  fs::path path;
  std::string split;  ///< Empty if neither its name nor its folder's says.
};

/// Finds the first split name that starts a word, so that "latest" does not count as "test".
std::string split_named_in(const std::string& name) {
  const std::string lower = lower_case(name);
  for (std::size_t start = 0; start < lower.size(); ++start) {
    if (start > 0 && lower[start - 1] >= 'a' && lower[start - 1] <= 'z') continue;
    for (const char* split : kSplits) {
      if (std::string_view(lower).substr(start).starts_with(split)) return split;
    }
  }
  return {};
}

/// The official archives hold these beside the instances.
bool is_of_other_task(const std::string& lower_case_name) {
  for (const char* start : {"captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_"}) {
    if (lower_case_name.starts_with(start)) return true;
  }
  return false;
}

void add_files_in(const Folder& folder, const std::string& split, std::vector<JsonFile>& files) {
  for (const std::string& name : folder.files) {
    const std::string lower = lower_case(name);
    if (lower.ends_with(".json") && !is_of_other_task(lower) && looks_like_coco(folder.path_of(name))) {
      files.push_back({folder.path_of(name), split.empty() ? split_named_in(name) : split});
    }
  }
}

std::vector<JsonFile> find_files(const Folder& root) {
  std::vector<JsonFile> files;
  add_files_in(root, "", files);
  for (const std::string& name : root.folders) {
    const std::string split = split_named_in(name);
    if (!split.empty() || lower_case(name) == "annotations") add_files_in(Folder(root.path_of(name)), split, files);
  }
  return files;
}

/// "train" first. The official test split has no annotations, so a validation split is preferred.
std::vector<JsonFile> choose_splits(const Folder& root, std::vector<std::string>& warnings) {
  const std::vector<JsonFile> files = find_files(root);
  if (files.size() == 1) return {{files.front().path, "train"}};
  std::vector<JsonFile> chosen;
  std::vector<std::string> unused;
  for (const std::string_view split : {kSplits[0], kSplits[1], kSplits[2], ""}) {
    for (const JsonFile& file : files) {
      if (file.split != split) continue;
      if (!chosen.empty() && chosen.back().split == split) {
        fail(root.path, "has two files for the {} split, {} and {}. Move one away", split, chosen.back().path.string(),
             file.path.string());
      }
      split.empty() || chosen.size() == 2 ? unused.push_back(file.path) : chosen.push_back(file);
    }
  }
  if (chosen.empty() || chosen.front().split != "train") {
    fail(root.path, "has several COCO files, such as {}, and none has \"train\" in its name",
         files.front().path.string());
  }
  warn_of(unused, "ignored", warnings);
  return chosen;
}

/// Where the file's images may be, the likeliest first.
std::vector<fs::path> image_folders(const fs::path& root, const JsonFile& file) {
  const std::string stem = file.path.stem();
  const std::string last_word = stem.substr(stem.rfind('_') + 1);
  const fs::path own = file.path.parent_path();
  return {root / last_word,  root / "images" / last_word,  own / "images",  own / "data", own,
          root / file.split, root / "images" / file.split, root / "images", root};
}

void find_image(const std::vector<fs::path>& folders, const fs::path& json, Scene& scene) {
  std::replace(scene.path.begin(), scene.path.end(), '\\', '/');
  const fs::path given = scene.path;
  const ImageShape listed = std::exchange(scene.shape, {});
  // An exporter may have written the path that the image had on another machine.
  for (const fs::path& name : {given, given.filename()}) {
    for (const fs::path& folder : folders) {
      if (std::error_code error; !fs::is_regular_file(folder / name, error)) continue;
      scene.path = folder / name;
      const ImageShape found = read_image(scene.path, Reading::Header).shape;
      if (listed.pixels() > 0 && (found.height != listed.height || found.width != listed.width)) {
        fail(scene.path, "is {} wide and {} high when upright, but {} says {} and {}", found.width, found.height,
             json.string(), listed.width, listed.height);
      }
      scene.shape = {3, found.height, found.width};
      return;
    }
  }
  fail(json.string(), "lists the image {}, which is not beside it, nor in {} or a folder named images", scene.path,
       folders.front().string());
}

/// Replaces category ids by labels. Each split's file lists its own categories, which must match the training split's.
void renumber(CocoFile& file, const Categories& known, const fs::path& path) {
  for (Scene& scene : file.scenes) {
    for (SceneObject& object : scene.objects) {
      const auto found = std::lower_bound(known.ids.begin() + 1, known.ids.end(), object.label);
      const std::string& name = file.category_names.at(object.label);
      if (found == known.ids.end() || *found != object.label || known.names[found - known.ids.begin()] != name) {
        fail(path.string(), "has '{}' as category {}, and the training split does not", name, object.label);
      }
      object.label = found - known.ids.begin();
    }
  }
}

}  // namespace

bool holds_coco(const Folder& folder) { return !find_files(folder).empty(); }

SceneListing list_coco(const Folder& folder) {
  SceneListing listing{"coco"};
  for (const JsonFile& json : choose_splits(folder, listing.warnings)) {
    CocoFile file = read_coco_file(json.path);
    if (listing.splits.empty()) {
      for (const auto& [id, name] : file.category_names) listing.categories.add(name, id);
    }
    renumber(file, listing.categories, json.path);
    const std::vector<fs::path> folders = image_folders(folder.path, json);
    read_each(
        std::ssize(file.scenes), [&](std::int64_t i) { find_image(folders, json.path, file.scenes[i]); },
        listing.problems);
    listing.splits.push_back({json.split, std::move(file.scenes)});
  }
  if (listing.splits.size() == 1) listing.warnings.emplace_back("there is no test split");
  return listing;
}

}  // namespace halftone::detail
