#include "data/formats/yolo/settings.h"

#include <filesystem>

#include "data/codecs/image_file.h"
#include "data/files/document.h"
#include "data/files/text.h"
#include "data/formats/layout.h"
#include "data/formats/yolo/labels.h"

namespace halftone::detail {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> yolo_class_names(const std::string& path, const DocumentNode& root) {
  const DocumentNode* count = root.find("nc");
  const std::int64_t classes = count == nullptr ? 0 : as_count(count->text, kMostYoloClasses).value_or(0);
  if (count != nullptr && classes == 0)
    fail(path, "line {}: nc is {}, but must be 1 to {}", count->line, in_quotes(count->text), kMostYoloClasses);
  const DocumentNode* given = root.find("names");
  if (given == nullptr && count == nullptr) fail(path, "has neither names nor nc");
  if (given == nullptr || (count != nullptr && given->text.empty() && given->children.empty()))
    return numbered_classes(classes);

  std::vector<std::string> names(given->children.size());
  if (names.empty() || std::ssize(names) > kMostYoloClasses)
    fail(path, "line {}: names must be a list of 1 to {} classes", given->line, kMostYoloClasses);
  if (count != nullptr && classes != std::ssize(names))
    fail(path, "line {}: nc is {}, but there are {} names", count->line, classes, names.size());
  for (std::int64_t place = 0; const DocumentNode& entry : given->children) {
    const std::int64_t index = entry.name.empty() ? place++ : as_count(entry.name, std::ssize(names) - 1).value_or(-1);
    if (index < 0 || !names[index].empty())
      fail(path, "line {}: the {} names must be numbered 0 to {}", entry.line, names.size(), names.size() - 1);
    if (entry.text.empty()) fail(path, "line {}: class {} has no name", entry.line, index);
    names[index] = entry.text;
  }
  require_distinct(names, path);
  return names;
}

std::int64_t yolo_keypoint_values(const std::string& path, const DocumentNode& root) {
  const DocumentNode* shape = root.find("kpt_shape");
  if (shape == nullptr) return 0;
  const auto size = [&](std::size_t i) { return as_count(shape->children[i].text, 1 << 12).value_or(0); };
  const std::int64_t values = shape->children.size() == 2 ? size(0) * size(1) : 0;
  if (values == 0) fail(path, "line {}: kpt_shape must be two counts, such as [17, 3]", shape->line);
  return values;
}

fs::path with_slashes(std::string_view text) {
  std::string path(text);
  std::ranges::replace(path, '\\', '/');
  return path;
}

/// Finds paths that were written for another working folder or another machine.
class YoloPlaces {
 public:
  /// `base` is the file's `path`, which is relative to a setting of Ultralytics' and so may lead nowhere.
  YoloPlaces(const fs::path& own, const fs::path& base) : own_(own), base_(is_folder(own / base) ? own / base : own) {}

  /// Empty if it is not there.
  fs::path find(const fs::path& given) const {
    // Roboflow writes ../train/images for a folder that lies beside the file.
    const std::string text = given.string();
    const fs::path inside = text.starts_with("../") ? fs::path(text.substr(3)) : given;
    for (const fs::path& each : {base_ / inside, base_ / given, own_ / inside}) {
      if (is_folder(each) || is_file(each)) return each.lexically_normal();
    }
    return {};
  }

  /// The start of `given` without which it is found here. What remains has two names, or one that names a split, so
  /// that it is not taken for a namesake. Empty if there is none.
  std::string foreign_start(const fs::path& given) const {
    const std::string text = given.string();
    for (std::size_t slash = text.find('/'); slash != std::string::npos; slash = text.find('/', slash + 1)) {
      const std::string rest(trimmed(text.substr(slash + 1), "/"));
      const bool is_telling = rest.find('/') != std::string::npos || !split_of(rest).empty();
      if (is_telling && !find(rest).empty()) return text.substr(0, slash + 1);
    }
    return {};
  }

 private:
  fs::path own_;
  fs::path base_;
};

/// A text file of paths. All lose the same foreign start, or none, so that a missing image stays missing.
std::vector<std::string> listed_yolo_images(const fs::path& list, const YoloPlaces& places) {
  constexpr std::size_t kMostTries = 100;
  std::vector<std::string> images;
  std::optional<std::string> start;
  for_each_line(read_text_file(list, 256 << 20), [&](std::string_view line, std::int64_t number) {
    constexpr std::size_t kLongestPath = 4096;
    if (line.size() > kLongestPath || !has_image_extension(line))
      fail(list.string(), "line {} is {}, and must be an image's path", number, in_quotes(line));
    const std::string given = with_slashes(line);
    const fs::path beside = (list.parent_path() / given).lexically_normal();
    fs::path found = is_file(beside) ? beside : places.find(given);
    if (!start && !found.empty()) start = "";
    if (!start && images.size() < kMostTries && !places.foreign_start(given).empty())
      start = places.foreign_start(given);
    if (found.empty() && start && given.starts_with(*start)) found = places.find(given.substr(start->size()));
    images.push_back(found.empty() ? beside : found);
  });
  std::ranges::sort(images);
  return images;
}

/// A split is one path or a list of them.
std::vector<DocumentNode> yolo_entries(const DocumentNode& root, std::string_view split) {
  std::vector<DocumentNode> entries;
  for (const DocumentNode& child : root.children) {
    if (child.name != split && !(split == "val" && is_one_of(child.name, {"valid", "validation"}))) continue;
    entries.insert(entries.end(), child.children.begin(), child.children.end());
    if (!is_one_of(lower_case(child.text), {"", "~", "null"})) entries.push_back(child);
  }
  return entries;
}

}  // namespace

bool looks_like_yolo_settings(const std::string& path) {
  if (!is_one_of(extension_of(path), {".yaml", ".yml"})) return false;
  bool has_classes = false;
  bool has_split = false;
  for_each_line(start_of_text(path), [&](std::string_view line, std::int64_t /*number*/) {
    const std::string key = lower_case(trimmed(line.substr(0, line.find(':')), " \t\"'{"));
    has_classes = has_classes || is_one_of(key, {"names", "nc"});
    has_split = has_split || is_one_of(key, {"train", "val", "test"});
  });
  return has_classes && (has_split || lower_case(fs::path(path).stem().string()) == "data");
}

std::vector<std::string> yolo_images_in(const std::string& folder, bool recurses, std::vector<std::string>& stray) {
  std::vector<std::string> images;
  for (const Folder& part : recurses ? folder_tree(folder) : std::vector{Folder(folder)}) {
    for (const std::string& name : part.files) {
      if (has_image_extension(name)) {
        images.push_back(part.path_of(name));
      } else if (!is_one_of(extension_of(name), {".txt", ".names", ".cache", ".yaml"})) {
        stray.push_back(part.path_of(name));
      }
    }
  }
  return images;
}

YoloSettings read_yolo_settings(const std::string& path, std::vector<std::string>& warnings) {
  const DocumentNode root = read_yaml(path);
  YoloSettings settings{yolo_class_names(path, root), yolo_keypoint_values(path, root)};
  const DocumentNode* base = root.find("path");
  // A label file's place follows from the folders in its image's path, so that must have them all.
  const YoloPlaces places(fs::absolute(path).parent_path(), base == nullptr ? "" : with_slashes(base->text));
  std::vector<std::string> stray;
  for (std::size_t split = 0; split < kSplitNames.size(); ++split) {
    constexpr std::size_t kMostPlaces = 256;
    const std::vector<DocumentNode> entries = yolo_entries(root, kSplitNames[split]);
    if (entries.size() > kMostPlaces) fail(path, "has more than {} paths for {}", kMostPlaces, kSplitNames[split]);
    for (const DocumentNode& entry : entries) {
      const std::string given = with_slashes(entry.text);
      if (given.empty() || given.size() > 4096) fail(path, "line {}: {} needs a path", entry.line, kSplitNames[split]);
      fs::path found = places.find(given);
      if (const std::string start = found.empty() ? places.foreign_start(given) : ""; !start.empty()) {
        found = places.find(given.substr(start.size()));
        warnings.push_back(fmt::format("{} is not here, so {} is read in its place", given, found.string()));
      }
      if (found.empty()) {
        const std::string problem = fmt::format("line {}: {} is {}, which is neither a folder nor a file here",
                                                entry.line, kSplitNames[split], in_quotes(entry.text));
        // Roboflow names all three splits, even those that it did not write.
        if (split == 0) fail(path, "{}", problem);
        warnings.push_back(fmt::format("ignored a split of {}: {}", path, problem));
        continue;
      }
      const std::vector<std::string> images =
          is_folder(found) ? yolo_images_in(found, true, stray) : listed_yolo_images(found, places);
      if (images.empty() && split == 0) fail(found.string(), "has no images");
      if (images.empty()) warnings.push_back(fmt::format("ignored {}: it has no images", found.string()));
      settings.images[split].insert(settings.images[split].end(), images.begin(), images.end());
    }
  }
  if (settings.images[0].empty() && !(settings.images[1].empty() && settings.images[2].empty()))
    fail(path, "has no path for train");
  warn_of(stray, "ignored entries that are not images:", warnings);
  return settings;
}

}  // namespace halftone::detail
