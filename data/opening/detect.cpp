#include <filesystem>
#include <optional>
#include <set>

#include "core/base/check.h"
#include "data/formats/cityscapes.h"
#include "data/formats/readers.h"
#include "data/opening/label_formats.h"

namespace halftone::detail {
namespace {

/// Enough for torchvision's download folder, which holds MNIST/raw/.
constexpr int kSearchDepth = 2;

/// Recognises a format by its file and folder names. Bare class folders are a last resort: any tree looks like them.
std::optional<Format> marked_format(const Folder& folder, bool objects) {
  if (holds_cifar10(folder)) return Format::Cifar10;
  if (holds_cifar100(folder)) return Format::Cifar100;
  if (holds_idx(folder)) return Format::Idx;
  if (holds_tensor_files(folder)) return Format::Tensors;
  if (holds_omniglot(folder)) return Format::Omniglot;
  if (holds_cityscapes(folder)) return objects ? Format::CityscapesInstances : Format::Cityscapes;
  if (holds_penn_fudan(folder)) return Format::InstanceFolder;
  if (holds_coco(folder) && (objects || !holds_mask_files(folder))) return Format::Coco;
  if (holds_mask_folders(folder)) return objects ? Format::InstanceFolder : Format::MaskFolder;
  if (holds_split_folders(folder)) return Format::ImageFolder;
  return std::nullopt;
}

struct Findings {
  std::vector<Detected> sets;
  std::vector<Detected> packed_sets;  ///< Used only if `sets` is empty: people keep archives after unpacking.
  std::vector<std::pair<Folder, std::vector<Marked>>> labelled;  ///< Folders with label files, but none below another.

  /// CIFAR's archives are known by their names, to which a browser may have added a number.
  void add_if_cifar_archive(const Folder& folder, const std::string& name) {
    const std::string lower = lower_case(name);
    if (!lower.ends_with(".tar") && !lower.ends_with(".gz") && !lower.ends_with(".tgz")) return;
    if (lower.find("-binary") == std::string::npos && lower.find("-python") == std::string::npos) return;
    if (lower.starts_with("cifar-10-")) packed_sets.push_back({Format::Cifar10, folder, name});
    if (lower.starts_with("cifar-100-")) packed_sets.push_back({Format::Cifar100, folder, name});
  }
};

/// Label files turn up in folders whose names alone suggest masks or classes, such as labels/ and train/images/.
bool has_only_the_names_of(Format format, const Folder& folder) {
  if (format == Format::MaskFolder || format == Format::InstanceFolder)
    return !holds_penn_fudan(folder) && !holds_mask_files(folder);
  return format == Format::ImageFolder && !has_class_folders(folder.subfolder(folder.find_folder("train")), 1);
}

struct SetSearch {
  bool objects = false;
  bool knows_label_files = true;
  Findings findings{};

  /// A folder `is_meant` if it is the one that was given, or the lone subfolder of one that is meant.
  void visit(const Folder& folder, int depth, bool is_meant, bool is_labelled) {
    if (knows_label_files && !is_labelled) {
      std::vector<Marked> formats = label_formats_in(folder, is_meant);
      is_labelled = !formats.empty();
      if (is_labelled) findings.labelled.emplace_back(folder, std::move(formats));
    }
    if (const std::optional<Format> format = marked_format(folder, objects)) {
      if (!is_labelled || !has_only_the_names_of(*format, folder)) findings.sets.push_back({*format, folder});
      return;
    }
    for (const std::string& name : folder.files) findings.add_if_cifar_archive(folder, name);
    if (depth == kSearchDepth) return;
    for (const std::string& name : folder.folders)
      visit(Folder(folder.path_of(name)), depth + 1, is_meant && folder.folders.size() == 1, is_labelled);
  }
};

bool is_archive(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.ends_with(".zip") || lower.ends_with(".tar") || lower.ends_with(".tgz") || lower.ends_with(".tar.gz") ||
         lower.ends_with(".tar.xz") || lower.ends_with(".tar.bz2");
}

bool is_python_cifar(const Detected& set) {
  if (set.format != Format::Cifar10 && set.format != Format::Cifar100) return false;
  return set.file.empty() ? !holds_binary_cifar(set.folder) : lower_case(set.file).find("-python") != std::string::npos;
}

/// CIFAR's binary and Python versions hold the same images, so finding both is not ambiguous.
void drop_python_twins(std::vector<Detected>& sets) {
  std::set<Format> binary;
  for (const Detected& set : sets) {
    if (!is_python_cifar(set)) binary.insert(set.format);
  }
  std::erase_if(sets, [&](const Detected& set) { return is_python_cifar(set) && binary.contains(set.format); });
}

std::optional<Detected> the_only_set(const std::string& path, Findings& findings) {
  std::vector<Detected>& sets = findings.sets.empty() ? findings.packed_sets : findings.sets;
  drop_python_twins(sets);
  if (sets.size() == 1) return std::move(sets.front());
  if (sets.size() > 1) {
    const auto place = [](const Detected& set) {
      return set.file.empty() ? set.folder.path : set.folder.path_of(set.file);
    };
    fail(path, "holds {} data sets, among them {} and {}; give one", sets.size(), place(sets[0]), place(sets[1]));
  }
  return std::nullopt;
}

Detected detect_in_file(const std::filesystem::path& path) {
  Findings findings;
  findings.add_if_cifar_archive(Folder(path.has_parent_path() ? path.parent_path().string() : "."),
                                path.filename().string());
  if (std::optional<Detected> set = the_only_set(path.string(), findings)) return std::move(*set);
  if (is_archive(path.string())) fail(path.string(), "is an archive; unpack it and give the folder");
  fail(path.string(), "is a file; give the folder that holds the data set");
}

/// Label files decide only where nothing else is found, so that adding them to a set never changes how it is read.
std::optional<Detected> choose_set(const Folder& root, Findings& findings) {
  if (std::optional<Detected> set = the_only_set(root.path, findings)) return set;
  // A lone subfolder is the set's own folder, not its only class.
  Folder folder = root;
  for (int depth = 0; depth < kSearchDepth && folder.folders.size() == 1; ++depth) {
    folder = Folder(folder.path_of(folder.folders.front()));
  }
  const auto& labelled = findings.labelled;
  if (labelled.empty() ? folder.folders.size() > 1 : has_class_folders(folder, 2))
    return Detected{Format::ImageFolder, std::move(folder)};
  if (labelled.empty()) return std::nullopt;
  if (labelled.size() > 1) {
    fail(root.path, "holds {} data sets, among them {} and {}; give one", labelled.size(), labelled[0].first.path,
         labelled[1].first.path);
  }
  Detected set = the_only_label_format(labelled[0].first, labelled[0].second);
  findings.labelled.clear();
  return set;
}

}  // namespace

Detected detect_dataset(const std::string& path, bool objects, ImageTypes image_types) {
  if (path.empty()) fail("open_dataset", "the path is empty");
  std::error_code error;
  const bool is_directory = std::filesystem::is_directory(path, error);
  if (error) fail(path, "cannot be opened: {}", error.message());
  SetSearch search{objects, image_types == ImageTypes::All};
  if (std::optional<Detected> set = search.knows_label_files ? detect_by_mark(path) : std::nullopt)
    return std::move(*set);
  if (!is_directory) return detect_in_file(path);
  const Folder root(path);
  refuse_part_of_cityscapes(root);
  search.visit(root, 0, true, false);
  if (std::optional<Detected> set = choose_set(root, search.findings)) {
    set->image_types = image_types;
    for (const auto& [folder, formats] : search.findings.labelled) {
      for (const Marked& other : formats)
        set->warnings.push_back(warning_of_other(folder, other, format_name(set->format)));
    }
    return std::move(*set);
  }
  for (const std::string& name : root.files) {
    if (is_archive(name)) fail(root.path_of(name), "is an archive; unpack it first");
    if (lower_case(name).ends_with(".json") && file_bytes(root.path_of(name)) == 0)
      fail(root.path_of(name), "is empty");
  }
  // Reading a table that was not recognised says what is wrong with it.
  const auto table = std::ranges::find_if(root.files, has_table_extension);
  if (search.knows_label_files && table != root.files.end()) return {Format::Csv, root, *table};
  fail(path,
       "holds no data set that Halftone reads: CIFAR, IDX files, train.safetensors, Omniglot, Cityscapes, COCO JSON, "
       "Pascal VOC, YOLO, a CSV table of images, folders of images and masks, or images in two or more class folders");
}

}  // namespace halftone::detail
