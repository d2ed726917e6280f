// A VOC set's masks of classes.
#include <filesystem>
#include <set>

#include "data/files/text.h"
#include "data/formats/voc/annotation.h"
#include "data/formats/voc/classes.h"
#include "data/formats/voc/pairs.h"
#include "data/formats/voc/voc.h"

namespace halftone::detail {
namespace {

std::vector<std::string> official_voc_classes() {
  return {"background", "aeroplane", "bicycle",     "bird",  "boat",        "bottle", "bus",
          "car",        "cat",       "chair",       "cow",   "diningtable", "dog",    "horse",
          "motorbike",  "person",    "pottedplant", "sheep", "sofa",        "train",  "tvmonitor"};
}

/// Masks do not name their classes. This tries the official names and the XML files' in sorted order, and takes the
/// list by which nine in ten masks show only classes that their XML files have. Empty if neither does.
std::vector<std::string> classes_that_fit_boxes(const Folder& root, const std::vector<MaskedFile>& files) {
  const std::map<std::string, std::string> xml_of = voc_labels_by_image(root, VocPart::Boxes);
  std::vector<std::set<std::string>> boxed(files.size());
  std::vector<LabelCounts> counts(files.size());
  std::vector<std::string> unreadable;  // Whoever needs those files reports them.
  const auto read = [&](std::int64_t i) {
    if (!xml_of.contains(files[i].image)) return;
    for (const VocObject& object : read_voc_annotation(xml_of.at(files[i].image)).objects) boxed[i].insert(object.name);
    counts[i] = count_labels(read_values(files[i]));
  };
  read_each(std::ssize(files), read, unreadable);

  std::set<std::string> all;
  for (const std::set<std::string>& own : boxed) all.insert(own.begin(), own.end());
  std::vector<std::string> sorted{"background"};
  std::ranges::remove_copy_if(all, std::back_inserter(sorted), is_background_name);
  for (const std::vector<std::string>& names : {official_voc_classes(), sorted}) {
    std::int64_t seen = 0;
    std::int64_t agreed = 0;
    for (std::size_t i = 0; i < files.size(); ++i) {
      for (std::size_t label = 1; label < kIgnoredLabel; ++label) {
        if (counts[i][label] == 0) continue;
        ++seen;
        if (label < names.size() && boxed[i].contains(names[label])) ++agreed;
      }
    }
    if (seen > 0 && 10 * agreed >= 9 * seen) return names;
  }
  std::error_code ignored;
  const std::string own_name = std::filesystem::canonical(root.path, ignored).filename();
  return xml_of.empty() && is_one_of(own_name, {"VOC2007", "VOC2012"}) ? official_voc_classes()
                                                                       : std::vector<std::string>();
}

}  // namespace

NamedClasses named_voc_classes(const Folder& root) {
  if (const std::optional<ColorTable> table = read_color_table(root))
    return {table->names, table->source, table->labels.empty() ? std::nullopt : table};
  const std::string path = root.path_of_file({"class_names.txt", kClassNamesFile});
  return path.empty() ? NamedClasses() : NamedClasses{read_name_list(path), path};
}

bool is_background_name(const std::string& name) { return trimmed(lower_case(name), "_") == "background"; }

bool has_voc_class_masks(const Folder& root) { return !voc_folders(root, VocPart::ClassMasks).empty(); }

MaskListing list_voc_masks(const Folder& root, const DatasetOptions& options) {
  MaskListing listing = list_voc_pairs(root, VocPart::ClassMasks);
  if (listing.splits.size() == 1) listing.warnings.emplace_back("there is no test split");
  const std::vector<MaskedFile>& files = listing.splits.front().files;
  NamedClasses named = named_voc_classes(root);
  const ColorTable table = named.colors.value_or(voc_colors());
  if (are_painted(files, table)) set_colors(table, listing);
  // A list of the objects' classes leaves out the background, which is 0 in the masks.
  if (!named.colors && !named.names.empty() && std::ranges::none_of(named.names, is_background_name))
    named.names.insert(named.names.begin(), "background");
  if (named.names.empty() && !options.classes) named = {classes_that_fit_boxes(root, files), root.path};
  find_mask_classes(std::move(named), options, false, listing);
  return listing;
}

}  // namespace halftone::detail
