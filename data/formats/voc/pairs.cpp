#include "data/formats/voc/pairs.h"

#include <set>

#include "data/codecs/image_file.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

std::string_view voc_extension(VocPart part) { return part == VocPart::Boxes ? ".xml" : ".png"; }

/// The files of one pair of folders, by id: a path below the folder, without its extension.
class VocFiles {
 public:
  VocFiles(LabelledFolder place, VocPart part, std::vector<std::string>& stray)
      : place_(std::move(place)), extension_(voc_extension(part)) {
    const bool lie_beside = place_.images == place_.labels;
    const auto add = [&](const std::string& top, bool wants_images, bool wants_labels) {
      if (!is_folder(top)) return;
      const std::size_t prefix = top.size() + (top.ends_with('/') ? 0 : 1);
      for (const Folder& folder : lie_beside ? std::vector{Folder(top)} : folder_tree(top)) {
        for (const std::string& name : folder.files) {
          const std::string path = folder.path_of(name);
          const bool is_image = wants_images && has_image_extension(name);
          const bool is_wanted = is_image || (wants_labels && extension_of(name) == extension_);
          if (!is_wanted || !(is_image ? images : labels).emplace(without_extension(path.substr(prefix)), path).second)
            stray.push_back(path);
        }
      }
    };
    add(place_.images, true, lie_beside);
    if (!lie_beside) add(place_.labels, false, true);
  }

  MaskedFile pair(const std::string& id) const {
    return {images.contains(id) ? images.at(id) : fmt::format("{}/{}.jpg", place_.images, id),
            labels.contains(id) ? labels.at(id) : fmt::format("{}/{}{}", place_.labels, id, extension_)};
  }

  std::map<std::string, std::string> images;
  std::map<std::string, std::string> labels;

 private:
  LabelledFolder place_;
  std::string_view extension_;
};

std::vector<std::string> read_voc_ids(const std::string& path, const VocFiles& files) {
  std::vector<std::string> ids;
  if (path.empty()) return ids;
  for_each_line(read_text_file(path, 256 << 20), [&](std::string_view line, std::int64_t /*number*/) {
    const std::string id(line);
    ids.push_back(has_image_extension(id) && !files.images.contains(id) ? without_extension(id) : id);
  });
  return ids;
}

/// The ids of each of kSplitNames, from the lists in one folder of ImageSets/.
std::array<std::vector<std::string>, 3> voc_lists(const Folder& lists, const VocFiles& files) {
  const std::string train = lists.path_of_file({"train.txt", "training.txt"});
  std::array ids{read_voc_ids(train, files),
                 read_voc_ids(lists.path_of_file({"val.txt", "valid.txt", "validation.txt"}), files),
                 read_voc_ids(lists.path_of_file({"test.txt", "testing.txt"}), files)};
  if (!train.empty()) return ids;
  const std::set<std::string> held_out(ids[1].begin(), ids[1].end());
  ids[0] = read_voc_ids(lists.path_of_file({"trainval.txt"}), files);
  std::erase_if(ids[0], [&](const std::string& id) { return held_out.contains(id); });
  return ids;
}

/// The splits that ImageSets/ gives this part. All are empty if it gives none.
std::array<std::vector<std::string>, 3> listed_voc_ids(const Folder& root, VocPart part, const VocFiles& files) {
  const std::string above = root.path_of_folder({"imagesets"});
  if (above.empty()) return {};
  const Folder sets(above);
  const std::string own = sets.path_of_folder({part == VocPart::Boxes ? "main" : "segmentation"});
  if (!own.empty()) return voc_lists(Folder(own), files);
  // Another part's lists still say which images are held out, but only some of those have this part.
  const std::string other = sets.path_of_folder({"main", "segmentation"});
  std::array ids = voc_lists(other.empty() ? sets : Folder(other), files);
  for (std::vector<std::string>& split : ids)
    std::erase_if(split, [&](const std::string& id) { return !files.labels.contains(id); });
  return ids;
}

}  // namespace

std::vector<LabelledFolder> voc_folders(const Folder& root, VocPart part, bool may_lie_beside) {
  if (part == VocPart::Boxes) {
    // "labels" is tried by itself, because YOLO's files may be there while the XML files are elsewhere.
    std::vector<LabelledFolder> found = labelled_folders(root, {"annotations", "xmls"}, ".xml", may_lie_beside);
    return found.empty() ? labelled_folders(root, {"labels"}, ".xml", false) : found;
  }
  // Older versions of labelme keep arrays in SegmentationClass/, and the pictures in SegmentationClassPNG/.
  const std::string name = part == VocPart::ClassMasks ? "segmentationclass" : "segmentationobject";
  return labelled_folders(root, {name + "png", name}, ".png", false);
}

MaskListing list_voc_pairs(const Folder& root, VocPart part) {
  std::array<std::vector<MaskedFile>, 3> splits;
  std::vector<std::string> stray;
  std::vector<std::string> unlabelled;
  std::vector<std::string> unlisted;
  MaskListing listing{"voc", {}, {}, {}};
  for (const LabelledFolder& place : voc_folders(root, part)) {
    const VocFiles files(place, part, stray);
    std::array<std::vector<std::string>, 3> ids;
    if (place.split.empty()) ids = listed_voc_ids(root, part, files);
    if (std::ranges::all_of(ids, &std::vector<std::string>::empty)) {
      const std::size_t split =
          place.split.empty() ? 0 : std::ranges::find(kSplitNames, place.split) - kSplitNames.begin();
      for (const auto& [id, path] : files.labels) ids[split].push_back(id);
    }
    std::set<std::string> used;
    for (std::size_t split = 0; split < ids.size(); ++split) {
      // The official test list names images whose labels were never published.
      const auto has_label = [&](const std::string& id) { return files.labels.contains(id); };
      if (split > 0 && !ids[split].empty() && std::ranges::none_of(ids[split], has_label)) {
        listing.warnings.push_back(
            fmt::format("ignored the {} list: {} has no labels for it", kSplitNames[split], place.labels));
        continue;
      }
      for (const std::string& id : ids[split]) splits[split].push_back(files.pair(*used.insert(id).first));
    }
    for (const auto& [id, path] : files.labels) {
      if (!used.contains(id)) unlisted.push_back(path);
    }
    for (const auto& [id, path] : files.images) {
      if (!used.contains(id) && !files.labels.contains(id)) unlabelled.push_back(path);
    }
  }
  for (std::size_t split = 0; split < splits.size(); ++split) {
    if (!splits[split].empty()) listing.splits.push_back({std::string(kSplitNames[split]), std::move(splits[split])});
  }
  if (listing.splits.empty()) fail(root.path, "its lists in ImageSets name no image that has labels");
  if (listing.splits.size() > 1 && listing.splits.front().name != "train") fail(root.path, "has no training split");
  listing.splits.front().name = "train";
  warn_of(unlabelled, part == VocPart::Boxes ? "ignored images without an XML file:" : "ignored images without a mask:",
          listing.warnings);
  warn_of(unlisted, "ignored labels that are in no list of ImageSets:", listing.warnings);
  warn_of(stray, "ignored entries that are neither an image nor an image's labels:", listing.warnings);
  return listing;
}

std::map<std::string, std::string> voc_labels_by_image(const Folder& root, VocPart part) {
  std::map<std::string, std::string> by_image;
  std::vector<std::string> stray;
  for (const LabelledFolder& place : voc_folders(root, part)) {
    const VocFiles files(place, part, stray);
    for (const auto& [id, path] : files.labels) by_image.emplace(files.pair(id).image, path);
  }
  return by_image;
}

}  // namespace halftone::detail
