#include <map>
#include <mutex>
#include <set>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "data/codecs/image_file.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

using Names = std::vector<std::string>;

/// The path of the first of these subfolders that exists, in any case; empty if none does.
std::string find_any(const Folder& folder, const Names& lower_case_names) {
  for (const std::string& wanted : lower_case_names) {
    if (const std::string name = folder.find_folder(wanted); !name.empty()) return folder.path_of(name);
  }
  return {};
}

/// A path is empty if that folder was not found.
struct FolderPair {
  std::string images;
  std::string masks;
};

FolderPair pair_in(const Folder& folder) {
  return {find_any(folder, {"images", "imgs", "img_dir", "pngimages"}),
          find_any(folder, {"masks", "annotations", "labels", "ann_dir", "pedmasks"})};
}

/// `spellings` are the names that one split goes by, such as "val" and "validation".
FolderPair find_split(const Folder& root, const Names& spellings) {
  if (const std::string own = find_any(root, spellings); !own.empty()) {
    Names beside;
    for (const std::string& name : spellings)
      beside.insert(beside.end(), {name + "annot", name + "_masks", name + "_labels"});
    if (std::string masks = find_any(root, beside); !masks.empty()) return {own, std::move(masks)};
    const FolderPair inside = pair_in(Folder(own));
    return inside.images.empty() ? FolderPair{own, ""} : inside;
  }
  const FolderPair above = pair_in(root);
  if (above.images.empty() || above.masks.empty()) return {};
  return {find_any(Folder(above.images), spellings), find_any(Folder(above.masks), spellings)};
}

FolderPair find_training_split(const Folder& root) {
  const FolderPair named = find_split(root, {"train", "training"});
  return named.images.empty() ? pair_in(root) : named;
}

std::string stem_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

std::vector<MaskedFile> list_pairs(const FolderPair& pair, Names& stray) {
  const Folder images(pair.images);
  const Folder masks(pair.masks);
  std::map<std::string, std::string> mask_by_stem;
  for (const std::string& name : masks.files) {
    if (!has_image_extension(name)) continue;
    // A JPEG stands in only where there is no PNG, so that reading it can say what is wrong.
    if (!mask_by_stem.contains(stem_of(name)) || lower_case(name).ends_with(".png")) mask_by_stem[stem_of(name)] = name;
  }
  std::set<std::string> used;
  const auto mask_of = [&](const std::string& stem) {
    for (const char* suffix : {"", "_mask", "_L"}) {
      if (const auto found = mask_by_stem.find(stem + suffix); found != mask_by_stem.end())
        return *used.insert(found->second).first;
    }
    return stem + ".png";
  };

  std::vector<MaskedFile> files;
  for (const std::string& name : images.files) {
    if (has_image_extension(name)) {
      files.push_back({images.path_of(name), masks.path_of(mask_of(stem_of(name)))});
    } else {
      stray.push_back(images.path_of(name));
    }
  }
  for (const std::string& name : images.folders) stray.push_back(images.path_of(name));
  for (const std::string& name : masks.files) {
    if (!used.contains(name)) stray.push_back(masks.path_of(name));
  }
  return files;
}

constexpr const char* kNamesFile = "classes.txt";
/// The 11-class version of CamVid marks void with the label after these.
constexpr std::array<const char*, 11> kCamvidClasses{"sky",  "building", "pole", "road",       "pavement", "tree",
                                                     "sign", "fence",    "car",  "pedestrian", "bicyclist"};
constexpr int kCamvidVoid = kCamvidClasses.size();

/// Each value that occurs, with the first file that has it.
using Values = std::map<int, std::int64_t>;

Values values_in(const std::vector<MaskedFile>& files) {
  Values values;
  std::mutex mutex;
  parallel_for(std::ssize(files), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      LabelCounts counts{};
      try {
        counts = count_labels(read_labels(files[i].mask, Reading::Pixels));
      } catch (const Error&) {
        continue;  // The error is reported when the file is used, so `data check` can list every bad file.
      }
      const std::scoped_lock lock(mutex);
      for (int value = 0; value < std::ssize(counts); ++value) {
        if (counts[value] == 0) continue;
        std::int64_t& first = values.try_emplace(value, i).first->second;
        first = std::min(first, i);
      }
    }
  });
  return values;
}

std::vector<std::string> read_names(const Folder& root, std::optional<std::int64_t> classes) {
  if (!root.has_file(kNamesFile)) return {};
  const std::string path = root.path_of(kNamesFile);
  std::vector<std::string> names = read_lines(path);
  if (names.empty() || std::ssize(names) > kIgnoredLabel)
    fail(path, "has {} names; it needs 1 to {}", names.size(), kIgnoredLabel);
  if (classes && *classes != std::ssize(names))
    fail(path, "has {} names, but {} classes were asked for", names.size(), *classes);
  for (std::set<std::string> seen; const std::string& name : names) {
    if (!seen.insert(name).second) fail(path, "names '{}' twice", name);
  }
  return names;
}

/// Infers the number of classes from `values`, which must not include the void label.
std::int64_t count_classes_in(const Values& values, const std::vector<MaskedFile>& files) {
  if (values.empty()) return 1;
  const auto& [largest, file] = *values.rbegin();
  // Grey levels that stand for colours, or one stray value, would otherwise become hundreds of empty classes.
  if (2 * std::ssize(values) <= largest) {
    fail(files[file].mask,
         "has label {}, but the training masks use only {} labels in all. If it is a class, give the number of classes "
         "or a {}; if it marks void, give it as the void label",
         largest, values.size(), kNamesFile);
  }
  return largest + 1;
}

/// Sets the listing's class names and its files' code: from the options, else from classes.txt in `root`, else from the
/// values in the training masks.
void find_classes(const Folder& root, const DatasetOptions& options, bool is_camvid_layout, MaskListing& listing) {
  std::vector<std::string> names = read_names(root, options.classes);
  std::optional<std::int64_t> classes = names.empty() ? options.classes : std::ssize(names);
  std::optional<std::int64_t> void_label = options.void_label;
  const std::vector<MaskedFile>& files = listing.splits.front().files;
  Values values = classes && void_label ? Values() : values_in(files);

  const bool has_white = values.erase(kIgnoredLabel) > 0;
  const int largest = values.empty() ? 0 : values.rbegin()->first;
  const bool is_black_and_white = !void_label && has_white && largest == 0 && classes.value_or(2) == 2;
  if (is_black_and_white) {
    classes = 2;
    listing.warnings.emplace_back("the masks hold only 0 and 255, so 255 is read as class 1 and not as void");
  }
  if (is_camvid_layout && largest == kCamvidVoid && void_label.value_or(kCamvidVoid) == kCamvidVoid &&
      classes.value_or(kCamvidVoid) == kCamvidVoid) {
    void_label = kCamvidVoid;
    if (names.empty()) names.assign(kCamvidClasses.begin(), kCamvidClasses.end());
  }
  if (void_label) values.erase(static_cast<int>(*void_label));
  if (names.empty()) names = numbered_classes(classes ? *classes : count_classes_in(values, files));

  const auto code = std::make_shared<LabelCode>(LabelCode::plain(std::ssize(names)));
  if (is_black_and_white) {
    code->meaning[kIgnoredLabel] = 1;
    code->valid = "the training masks hold only 0 and 255";
  } else if (void_label && *void_label != kIgnoredLabel) {
    code->meaning[*void_label] = kIgnoredLabel;
    code->valid += fmt::format(", as is {}", *void_label);
  }
  listing.class_names = std::move(names);
  for (MaskSplit& split : listing.splits) {
    for (MaskedFile& file : split.files) file.code = code;
  }
}

}  // namespace

bool holds_mask_folders(const Folder& folder) {
  const FolderPair train = find_training_split(folder);
  return !train.images.empty() && !train.masks.empty();
}

bool holds_mask_files(const Folder& folder) {
  if (!holds_mask_folders(folder)) return false;
  const Folder masks(find_training_split(folder).masks);
  return std::any_of(masks.files.begin(), masks.files.end(), has_image_extension);
}

MaskListing list_mask_pairs(const Folder& folder) {
  MaskListing listing{"mask_folder", {}, {}, {}};
  Names stray;
  const FolderPair train = find_training_split(folder);
  listing.splits.push_back({"train", list_pairs(train, stray)});
  if (listing.splits.front().files.empty()) fail(train.images, "has no PNG or JPEG files");
  for (const Names& spellings : {Names{"val", "valid", "validation"}, Names{"test", "testing"}}) {
    const FolderPair pair = find_split(folder, spellings);
    if (pair.images.empty()) continue;
    std::vector<MaskedFile> files = pair.masks.empty() ? std::vector<MaskedFile>() : list_pairs(pair, stray);
    if (files.empty()) {
      listing.warnings.push_back(fmt::format("ignored {}: it has no images with a folder of masks", pair.images));
    } else {
      listing.splits.push_back({spellings.front(), std::move(files)});
    }
  }
  if (listing.splits.size() == 1) listing.warnings.emplace_back("there is no test split");
  warn_of(stray, "ignored entries that are neither an image nor an image's mask:", listing.warnings);
  return listing;
}

MaskListing list_mask_folders(const Folder& folder, const DatasetOptions& options) {
  MaskListing listing = list_mask_pairs(folder);
  const bool is_camvid_layout = lower_case(find_training_split(folder).masks).ends_with("trainannot");
  find_classes(folder, options, is_camvid_layout, listing);
  return listing;
}

}  // namespace halftone::detail
