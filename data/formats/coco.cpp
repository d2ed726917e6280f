#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "core/base/check.h"
#include "core/base/parallel.h"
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
    if (!split.empty() || lower_case(name) == "annotations") add_files_in(root.subfolder(name), split, files);
  }
  if (!files.empty() || holds_mask_files(root)) return files;
  for (const std::string& name : root.folders) {
    const std::string split = split_named_in(name);
    if (split.empty()) continue;
    const std::string inner = root.subfolder(name).path_of_folder({"annotations"});
    if (!inner.empty()) add_files_in(Folder(inner), split, files);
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
  std::vector<fs::path> folders{root / last_word,  root / "images" / last_word,  own / "images",  own / "data", own,
                                root / file.split, root / "images" / file.split, root / "images", root};
  if (lower_case(own.filename().string()) == "annotations")
    folders.insert(folders.end(), {own.parent_path() / "images", own.parent_path()});
  // Then the folders that are named as the file is, such as train_set/, and those of its split, such as valid/.
  const std::string split = split_named_in(stem);
  for (const bool by_split : {false, true}) {
    for (const fs::path& parent : {root, root / "images"}) {
      if (!is_folder(parent)) continue;
      for (const std::string& name : Folder(parent).folders) {
        const bool is_namesake = stem == name || stem.ends_with("_" + name) || stem.starts_with(name + "_");
        if (by_split ? !split.empty() && split_named_in(name) == split : is_namesake)
          folders.insert(folders.end(), {parent / name, parent / name / "images"});
      }
    }
  }
  return folders;
}

/// An entry of a file's list of images.
struct ListedImage {
  fs::path name;
  std::string found{};  ///< Empty if it is missing.
  bool is_exact = false;
};

std::vector<ListedImage> find_listed(const std::vector<Scene>& scenes, const std::vector<fs::path>& folders) {
  std::vector<ListedImage> images(scenes.size());
  parallel_for(std::ssize(scenes), 1, [&](std::int64_t begin, std::int64_t end) {
    const auto find = [&](const fs::path& name) -> std::string {
      const auto folder = std::ranges::find_if(folders, [&](const fs::path& each) { return is_file(each / name); });
      return folder == folders.end() ? fs::path() : *folder / name;
    };
    for (std::int64_t i = begin; i < end; ++i) {
      std::string name = scenes[i].path;
      std::ranges::replace(name, '\\', '/');
      ListedImage& image = images[i] = {name, find(name)};
      image.is_exact = !image.found.empty();
      // An exporter may have written the path that the image had on another machine.
      if (!image.is_exact) image.found = find(image.name.filename());
    }
  });
  return images;
}

/// Tells a path from another machine, whose folders may be dropped, from a missing file with a namesake.
class ImageClaims {
 public:
  void add(const std::vector<ListedImage>& images) {
    for (const ListedImage& image : images) {
      if (image.is_exact) real_folders_.insert(image.name.parent_path());
      if (!image.found.empty()) names_by_file_[fs::path(image.found).lexically_normal()].insert(image.name);
    }
  }

  /// Throws unless the file that was found is this entry's.
  void check(const ListedImage& image, const fs::path& json) const {
    if (image.is_exact) return;
    for (const std::string& other : names_by_file_.at(fs::path(image.found).lexically_normal())) {
      if (other == image.name) continue;
      fail(json.string(), "lists the image {}, which is missing. {} has its name, but {} is listed too",
           image.name.string(), image.found, other);
    }
    if (real_folders_.contains(image.name.parent_path()))
      fail(json.string(), "lists the image {}, which is missing from its folder", image.name.string());
  }

 private:
  std::set<std::string> real_folders_;
  std::map<std::string, std::set<std::string>> names_by_file_;
};

void take_image(const ListedImage& image, const ImageClaims& claims, const fs::path& json, const fs::path& likeliest,
                Scene& scene) {
  const ImageShape listed = std::exchange(scene.shape, {});
  if (image.found.empty()) {
    fail(json.string(), "lists the image {}, which is not beside it, nor in {} or a folder named images",
         image.name.string(), likeliest.string());
  }
  claims.check(image, json);
  scene.path = image.found;
  const ImageShape found = read_image(scene.path, Reading::Header).shape;
  if (listed.pixels() > 0 && (found.height != listed.height || found.width != listed.width)) {
    fail(scene.path, "is {} wide and {} high when upright, but {} says {} and {}", found.width, found.height,
         json.string(), listed.width, listed.height);
  }
  scene.shape = {3, found.height, found.width};
}

/// Gives the objects their labels. Each split's file lists its own categories, which must match the training split's.
void renumber(CocoFile& file, const std::vector<std::pair<CocoId, std::string>>& known, const fs::path& path) {
  for (Scene& scene : file.scenes) {
    for (SceneObject& object : scene.objects) {
      const auto& category = file.categories[object.label];
      const auto found = std::lower_bound(known.begin(), known.end(), category);
      if (found == known.end() || *found != category) {
        fail(path.string(), "has '{}' as category {}, and the training split does not", category.second,
             text_of_id(category.first));
      }
      object.label = 1 + (found - known.begin());
    }
  }
}

}  // namespace

bool holds_coco(const Folder& folder) { return !find_files(folder).empty(); }

SceneListing list_coco(const Folder& folder) {
  SceneListing listing{"coco"};
  const std::vector<JsonFile> files = choose_splits(folder, listing.warnings);
  std::vector<std::pair<CocoId, std::string>> categories;
  std::vector<std::vector<ListedImage>> images;
  ImageClaims claims;
  for (const JsonFile& json : files) {
    CocoFile file = read_coco_file(json.path);
    if (categories.empty()) categories = file.categories;
    renumber(file, categories, json.path);
    claims.add(images.emplace_back(find_listed(file.scenes, image_folders(folder.path, json))));
    listing.splits.push_back({json.split, std::move(file.scenes)});
  }
  // Texts sort after numbers.
  const bool has_numbers = std::holds_alternative<std::int64_t>(categories.back().first);
  for (const auto& [id, name] : categories)
    listing.categories.add(name, has_numbers ? std::get<std::int64_t>(id) : std::ssize(listing.categories.ids));
  for (std::size_t split = 0; split < files.size(); ++split) {
    std::vector<Scene>& scenes = listing.splits[split].scenes;
    const fs::path likeliest = image_folders(folder.path, files[split]).front();
    const auto take = [&](std::int64_t i) {
      take_image(images[split][i], claims, files[split].path, likeliest, scenes[i]);
    };
    read_each(std::ssize(scenes), take, listing.problems);
  }
  if (listing.splits.size() == 1) listing.warnings.emplace_back("there is no test split");
  return listing;
}

}  // namespace halftone::detail
