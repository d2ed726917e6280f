#include "data/formats/table/finder.h"

#include <filesystem>

#include "data/codecs/image_file.h"
#include "data/files/text.h"
#include "data/formats/layout.h"

namespace halftone::detail {
namespace {

constexpr const char* kOwnGroup = "own";
constexpr const char* kImagesGroup = "images";
constexpr const char* kOtherGroup = "other";

}  // namespace

TableImageFinder::TableImageFinder(const Folder& root) : groups_{{kOwnGroup, {root.path}}} {
  constexpr std::size_t kMostFoldersInGroup = 256;
  const auto add = [&](const std::string& group, const std::string& path) {
    if (groups_[group].size() < kMostFoldersInGroup) groups_[group].push_back(path);
  };
  const auto is_for_images = [](const std::string& name) {
    return std::ranges::count(image_folder_names(), lower_case(name)) > 0;
  };
  for (const std::string& name : root.folders) {
    const std::string split = split_of(name);
    const std::string group = !split.empty() ? split : is_for_images(name) ? kImagesGroup : kOtherGroup;
    const std::string path = root.path_of(name);
    add(group, path);
    // Archives often unpack into a folder of their own name.
    for (const std::string& inner : {name, std::string("images")}) {
      if (const std::string below = fmt::format("{}/{}", path, inner); is_folder(below)) add(group, below);
    }
    if (group != kImagesGroup) continue;
    const Folder images(path);
    for (const std::string& inner : images.folders) {
      if (!split_of(inner).empty()) add(split_of(inner), images.path_of(inner));
    }
  }
}

const TableImageFinder::Index& TableImageFinder::index_of(const std::string& group, const std::string& subfolder) {
  const auto [entry, is_new] = indices_.try_emplace({group, subfolder});
  if (!is_new) return entry->second;
  for (const std::string& base : groups_[group]) {
    const std::string path = (std::filesystem::path(base) / subfolder).lexically_normal();
    if (!is_folder(path)) continue;
    const Folder folder(path);
    for (const std::string& name : folder.files) {
      if (has_image_extension(name)) entry->second.emplace_back(lower_case(name), folder.path_of(name));
    }
  }
  std::ranges::sort(entry->second);
  entry->second.erase(std::unique(entry->second.begin(), entry->second.end()), entry->second.end());
  return entry->second;
}

std::string TableImageFinder::find(const std::string& name, const std::string& split) {
  std::string path = find_as_written(name, split);
  const bool is_absolute = name.starts_with('/') || name.find(":/") == 1;
  if (path.empty() && is_absolute && !is_folder(name.substr(0, name.rfind('/') + 1))) {
    for (std::size_t slash = name.find('/'); path.empty() && slash != std::string::npos;
         slash = name.find('/', slash + 1))
      path = name.compare(slash, 2, "//") == 0 ? "" : find_as_written(name.substr(slash + 1), split);
    if (const std::string& first = foreign_names_.emplace(path, name).first->second; !path.empty() && first != name)
      throw Error(fmt::format("{} and {} would both be {}", in_quotes(first), in_quotes(name), path));
  }
  if (!path.empty()) return path;
  throw Error(fmt::format("there is no image {} in {} or its subfolders, other splits' aside", in_quotes(name),
                          groups_[kOwnGroup].front()));
}

std::string TableImageFinder::find_as_written(const std::string& name, const std::string& split) {
  const std::size_t start = name.rfind('/') + 1;
  const std::string own = name.substr(start);
  const std::string lower = lower_case(own);
  for (const char* group : {split.c_str(), kOwnGroup, kImagesGroup, kOtherGroup}) {
    const Index& index = index_of(group, name.substr(0, start));
    // Those of the same letter case, and then the others.
    std::array<std::vector<std::string>, 2> found;
    const std::string key = has_image_extension(own) ? lower : lower + ".";
    auto entry = std::lower_bound(index.begin(), index.end(), std::pair(key, std::string()));
    for (; entry != index.end() && entry->first.starts_with(key); ++entry) {
      if (entry->first != lower && without_extension(entry->first) != lower) continue;
      const std::string_view path = entry->second;
      found[path.substr(path.size() - entry->first.size()).starts_with(own) ? 0 : 1].emplace_back(path);
    }
    for (const std::vector<std::string>& paths : found) {
      if (paths.size() > 1) throw Error(fmt::format("{} may be {} or {}", in_quotes(name), paths[0], paths[1]));
      if (paths.size() == 1) return paths.front();
    }
  }
  return {};
}

}  // namespace halftone::detail
