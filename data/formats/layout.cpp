#include "data/formats/layout.h"

#include <map>
#include <set>
#include <unordered_set>

#include "data/codecs/image_file.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

/// Looks one level down too, as far as the first subfolder.
bool has_files_of(const std::string& path, std::string_view extension) {
  const auto has_own = [&](const Folder& folder) {
    return std::ranges::any_of(folder.files, [&](const std::string& name) { return extension_of(name) == extension; });
  };
  const Folder folder(path);
  return has_own(folder) || (!folder.folders.empty() && has_own(Folder(folder.path_of(folder.folders.front()))));
}

bool has_files_beside_images(const Folder& folder, std::string_view extension) {
  std::unordered_set<std::string> stems;
  for (const std::string& name : folder.files) {
    if (extension_of(name) == extension) stems.insert(without_extension(name));
  }
  return !stems.empty() && std::ranges::any_of(folder.files, [&](const std::string& name) {
    return has_image_extension(name) && stems.contains(without_extension(name));
  });
}

}  // namespace

std::string split_of(std::string_view name) {
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  std::string spaced;
  for (char previous = ' '; const char each : name) {
    if (is_capital(each) && is_small(previous)) spaced += ' ';
    spaced += is_small(each) || is_capital(each) ? each : ' ';
    previous = each;
  }
  const std::string lower = lower_case(spaced);
  for (const std::string_view word : words_of(lower)) {
    if (is_one_of(word, {"train", "training", "trainset", "trainval"})) return "train";
    if (is_one_of(word, {"val", "valid", "validation", "valset"})) return "val";
    if (is_one_of(word, {"test", "testing", "testset"})) return "test";
  }
  return {};
}

const std::vector<std::string>& image_folder_names() {
  static const std::vector<std::string> names{"images", "jpegimages", "pngimages", "imgs", "img"};
  return names;
}

std::vector<LabelledFolder> labelled_folders(const Folder& root, const std::vector<std::string>& label_folder_names,
                                             std::string_view extension, bool may_lie_beside) {
  std::vector<LabelledFolder> found;
  const auto for_each_split = [](const Folder& folder, const auto& visit) {
    for (const std::string_view split : kSplitNames) {
      for (const std::string& name : folder.folders) {
        if (split_of(name) == split) visit(std::string(split), name);
      }
    }
  };
  bool is_labelled = false;

  const std::string images = root.path_of_folder(image_folder_names());
  const std::string labels = root.path_of_folder(label_folder_names);
  if (!images.empty() && !labels.empty()) {
    const Folder& above = root.subfolder(images.substr(images.rfind('/') + 1));
    for_each_split(above, [&](const std::string& split, const std::string& name) {
      found.push_back({split, above.path_of(name), labels + "/" + name});
    });
    if (found.empty()) found.push_back({"", images, labels});
  } else {
    for_each_split(root, [&](const std::string& split, const std::string& name) {
      const Folder& own = root.subfolder(name);
      const std::string inner = own.path_of_folder(image_folder_names());
      const Folder& own_images = inner.empty() ? own : own.subfolder(inner.substr(inner.rfind('/') + 1));
      const std::string own_labels = own.path_of_folder(label_folder_names);
      found.push_back({split, own_images.path, own_labels.empty() ? own_images.path : own_labels});
      if (own_labels.empty() && may_lie_beside && !is_labelled)
        is_labelled = has_files_beside_images(own_images, extension);
    });
  }
  const auto has_own_labels = [&](const LabelledFolder& each) {
    return each.labels != each.images && is_folder(each.labels) && has_files_of(each.labels, extension);
  };
  if (is_labelled || std::ranges::any_of(found, has_own_labels)) return found;
  if (may_lie_beside && has_files_beside_images(root, extension)) return {{"", root.path, root.path}};
  return {};
}

std::vector<std::string> read_name_list(const std::string& path) {
  std::vector<std::string> names = read_lines(path);
  if (names.empty()) fail(path, "has 0 names");
  require_distinct(names, path);
  return names;
}

void require_distinct(const std::vector<std::string>& class_names, const std::string& path) {
  for (std::set<std::string_view> seen; const std::string& name : class_names) {
    if (!seen.insert(name).second) fail(path, "names {} twice", in_quotes(name));
  }
}

void warn_of_case_twins(const std::vector<std::string>& class_names, std::vector<std::string>& warnings) {
  std::map<std::string, std::string_view> first;
  std::vector<std::string> twins;
  for (const std::string& name : class_names) {
    const auto [earlier, is_new] = first.emplace(lower_case(name), name);
    if (!is_new) twins.push_back(in_quotes(earlier->second) + " beside " + in_quotes(name));
  }
  warn_of(twins, "some classes differ only in letter case:", warnings);
}

void warn_of_overlap(const std::vector<std::string>& train, const std::vector<std::string>& other,
                     std::vector<std::string>& warnings) {
  const std::unordered_set<std::string_view> scored(other.begin(), other.end());
  std::vector<std::string> shared;
  for (const std::string& path : train) {
    if (scored.contains(path)) shared.push_back(path);
  }
  warn_of(shared, "some training images are scored too:", warnings);
}

void settle_splits(SceneListing& listing) {
  listing.splits.front().name = "train";
  std::vector<std::string> train;
  std::vector<std::string> other;
  for (SceneSplit& split : listing.splits) {
    for (std::int64_t id = 1; Scene & scene : split.scenes) {
      scene.id = id++;
      (split.name == "train" ? train : other).push_back(scene.path);
    }
  }
  warn_of_overlap(train, other, listing.warnings);
  if (listing.splits.size() == 1) listing.warnings.emplace_back("there is no test split");
}

}  // namespace halftone::detail
