#include "data/formats/mask_folder.h"

#include <map>
#include <set>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/formats/mask_classes.h"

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
