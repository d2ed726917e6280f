#include <map>
#include <set>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/formats/layout.h"
#include "data/formats/mask_classes.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

using Names = std::vector<std::string>;

/// A path is empty if that folder was not found.
struct FolderPair {
  std::string images;
  std::string masks;
};

FolderPair pair_in(const Folder& folder) {
  return {folder.path_of_folder({"images", "imgs", "img_dir", "pngimages"}),
          folder.path_of_folder({"masks", "annotations", "labels", "ann_dir", "pedmasks"})};
}

/// `spellings` are the names that one split goes by, such as "val" and "validation".
FolderPair find_split(const Folder& root, const Names& spellings) {
  if (const std::string own = root.path_of_folder(spellings); !own.empty()) {
    Names beside;
    for (const std::string& name : spellings)
      beside.insert(beside.end(), {name + "annot", name + "_masks", name + "_labels"});
    if (std::string masks = root.path_of_folder(beside); !masks.empty()) return {own, std::move(masks)};
    const FolderPair inside = pair_in(root.subfolder(own.substr(own.rfind('/') + 1)));
    return inside.images.empty() ? FolderPair{own, ""} : inside;
  }
  const FolderPair above = pair_in(root);
  if (above.images.empty() || above.masks.empty()) return {};
  return {Folder(above.images).path_of_folder(spellings), Folder(above.masks).path_of_folder(spellings)};
}

FolderPair find_training_split(const Folder& root) {
  const FolderPair named = find_split(root, {"train", "training"});
  return named.images.empty() ? pair_in(root) : named;
}

std::vector<MaskedFile> list_pairs(const FolderPair& pair, ImageTypes types, Names& stray) {
  const Folder images(pair.images);
  const Folder masks(pair.masks);
  std::map<std::string, std::string> mask_by_stem;
  for (const std::string& name : masks.files) {
    if (!has_image_extension(name)) continue;
    // Another kind of image stands in only where there is no PNG, so that reading it can say what is wrong.
    if (!mask_by_stem.contains(without_extension(name)) || lower_case(name).ends_with(".png"))
      mask_by_stem[without_extension(name)] = name;
  }
  std::set<std::string> used;
  const auto mask_of = [&](const std::string& stem) {
    for (const ImageTypes preferred : {ImageTypes::PngAndJpeg, types}) {
      for (const char* suffix : {"", "_mask", "_L"}) {
        const auto found = mask_by_stem.find(stem + suffix);
        if (found != mask_by_stem.end() && has_image_extension(found->second, preferred))
          return *used.insert(found->second).first;
      }
    }
    return stem + ".png";
  };

  std::vector<MaskedFile> files;
  for (const std::string& name : images.files) {
    if (has_image_extension(name, types)) {
      files.push_back({images.path_of(name), masks.path_of(mask_of(without_extension(name)))});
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

/// A table of colours counts only if the masks need it. Masks that hold class numbers keep them, whatever lies beside.
NamedClasses classes_named_in(const Folder& root, ImageTypes types, MaskListing& listing) {
  const std::vector<MaskedFile>& files = listing.splits.front().files;
  std::optional<ColorTable> table;
  try {
    // Release 0.1.0 read no tables.
    if (types == ImageTypes::All) table = read_color_table(root);
  } catch (const Error& problem) {
    if (are_painted(files, voc_colors())) throw;
    listing.warnings.push_back(fmt::format("ignored {}", problem.what()));
  }
  if (table && are_painted(files, *table)) {
    set_colors(*table, listing);
    return {table->names, table->source};
  }
  if (table) listing.warnings.push_back(fmt::format("ignored {}: the masks hold class numbers", table->source));
  if (!root.has_file(kClassNamesFile)) return {};
  return {read_name_list(root.path_of(kClassNamesFile)), root.path_of(kClassNamesFile)};
}

}  // namespace

bool holds_mask_folders(const Folder& folder) {
  const FolderPair train = find_training_split(folder);
  return !train.images.empty() && !train.masks.empty();
}

bool holds_mask_files(const Folder& folder) {
  if (!holds_mask_folders(folder)) return false;
  const Folder masks(find_training_split(folder).masks);
  return std::ranges::any_of(masks.files,
                             [](const std::string& name) { return has_image_extension(name, ImageTypes::PngAndJpeg); });
}

MaskListing list_mask_pairs(const Folder& folder, ImageTypes types) {
  MaskListing listing{"mask_folder", {}, {}, {}};
  Names stray;
  const FolderPair train = find_training_split(folder);
  listing.splits.push_back({"train", list_pairs(train, types, stray)});
  if (listing.splits.front().files.empty()) fail(train.images, "has no images");
  for (const Names& spellings : {Names{"val", "valid", "validation"}, Names{"test", "testing"}}) {
    const FolderPair pair = find_split(folder, spellings);
    if (pair.images.empty()) continue;
    std::vector<MaskedFile> files = pair.masks.empty() ? std::vector<MaskedFile>() : list_pairs(pair, types, stray);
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

MaskListing list_mask_folders(const Folder& folder, const DatasetOptions& options, ImageTypes types) {
  MaskListing listing = list_mask_pairs(folder, types);
  const bool is_camvid_layout = lower_case(find_training_split(folder).masks).ends_with("trainannot");
  NamedClasses named = classes_named_in(folder, types, listing);
  find_mask_classes(std::move(named), options, is_camvid_layout, listing);
  return listing;
}

}  // namespace halftone::detail
