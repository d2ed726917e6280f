#include "data/opening/open_dataset.h"

#include "core/base/check.h"
#include "data/formats/cityscapes.h"
#include "data/formats/image_folder.h"
#include "data/formats/readers.h"
#include "data/formats/voc/voc.h"
#include "data/formats/yolo/yolo.h"

namespace halftone {
namespace detail {
namespace {

bool has_objects(Format format) {
  switch (format) {
    case Format::Cifar10:
    case Format::Cifar100:
    case Format::Idx:
    case Format::Tensors:
    case Format::ImageFolder:
    case Format::Omniglot:
    case Format::Cityscapes:
    case Format::MaskFolder:
    case Format::Csv: return false;
    case Format::Coco:
    case Format::CityscapesInstances:
    case Format::InstanceFolder:
    case Format::Voc:
    case Format::Yolo: return true;
  }
  __builtin_unreachable();
}

bool is_read_as_voc_masks(const Detected& detected, const DatasetOptions& options) {
  return detected.format == Format::Voc && !options.objects && !options.instance_masks &&
         has_voc_class_masks(detected.folder);
}

void check_dataset_options(const Detected& detected, const DatasetOptions& options) {
  if (options.objects && !has_objects(detected.format)) {
    fail(detected.folder.path,
         "has no objects to detect. Those come from COCO JSON, Pascal VOC, YOLO, Cityscapes, or images beside masks "
         "that number them");
  }
  const bool takes_void_label = detected.format == Format::InstanceFolder;
  if ((options.classes || (options.void_label && !takes_void_label)) && detected.format != Format::MaskFolder &&
      !is_read_as_voc_masks(detected, options)) {
    fail(detected.folder.path,
         "has classes of its own. A class count and a void label are for folders of images and masks");
  }
  require_range("open_dataset", "classes", options.classes.value_or(1), 1, kIgnoredLabel);
  require_range("open_dataset", "void_label", options.void_label.value_or(0), 0, kIgnoredLabel);
}

struct Opener {
  const DatasetOptions& options;

  DataSplits operator()(DataSplits splits) const {
    const std::vector<std::int64_t>& labels = splits.train.labels();
    warn_of_gaps(labels.empty() ? std::vector<std::string>() : splits.train.class_names(), labels,
                 splits.test.size() > 0, splits.warnings);
    return splits;
  }
  DataSplits operator()(ImageListing listing) const {
    if (!listing.problems.empty()) fail_unreadable(listing.problems.front());
    return (*this)(open_image_folder(std::move(listing), options));
  }
  DataSplits operator()(TargetListing listing) const {
    if (!listing.images.problems.empty()) fail_unreadable(listing.images.problems.front());
    return (*this)(open_with_targets(std::move(listing), options));
  }
  DataSplits operator()(MaskListing listing) const { return open_masks(std::move(listing)); }
  DataSplits operator()(SceneListing listing) const { return open_scenes(std::move(listing)); }
};

Listing list_format(const Detected& detected, const DatasetOptions& options) {
  const Folder& folder = detected.folder;
  const ImageTypes types = detected.image_types;
  switch (detected.format) {
    case Format::Cifar10: return open_cifar10(folder, detected.file);
    case Format::Cifar100: return open_cifar100(folder, detected.file);
    case Format::Idx: return open_idx(folder);
    case Format::Tensors: return open_tensor_files(folder);
    case Format::ImageFolder: return list_images(folder, options.separate_classes, types);
    case Format::Omniglot:
      if (options.separate_classes) return list_omniglot(folder, types);
      fail(folder.path,
           "is Omniglot, whose splits each have their own classes. It needs a few-shot model such as matching, or in "
           "C++ the option separate_classes");
    case Format::Cityscapes: return list_cityscapes(folder, types);
    case Format::MaskFolder: return list_mask_folders(folder, options, types);
    case Format::Coco: return with_object_warnings(list_coco(folder));
    case Format::CityscapesInstances: return with_object_warnings(list_cityscapes_instances(folder, types));
    case Format::InstanceFolder: return with_object_warnings(list_instance_folders(folder, options, types));
    case Format::Voc:
      if (is_read_as_voc_masks(detected, options)) return list_voc_masks(folder, options);
      return with_object_warnings(list_voc_objects(folder, options.instance_masks));
    case Format::Yolo: return with_object_warnings(list_yolo(folder, detected.file));
    case Format::Csv: {
      TargetListing listing = list_tables(folder, detected.file, options);
      return listing.names.empty() ? Listing(std::move(listing.images)) : Listing(std::move(listing));
    }
  }
  __builtin_unreachable();
}

struct WarningsOf {
  std::vector<std::string>& operator()(auto& listing) const { return listing.warnings; }
  std::vector<std::string>& operator()(TargetListing& listing) const { return listing.images.warnings; }
};

}  // namespace

std::string_view format_name(Format format) {
  switch (format) {
    case Format::Cifar10: return "cifar10";
    case Format::Cifar100: return "cifar100";
    case Format::Idx: return "idx";
    case Format::Tensors: return "tensors";
    case Format::ImageFolder: return "image_folder";
    case Format::Omniglot: return "omniglot";
    case Format::Cityscapes:
    case Format::CityscapesInstances: return "cityscapes";
    case Format::MaskFolder: return "mask_folder";
    case Format::Coco: return "coco";
    case Format::InstanceFolder: return "instance_folder";
    case Format::Voc: return "voc";
    case Format::Yolo: return "yolo";
    case Format::Csv: return "csv";
  }
  __builtin_unreachable();
}

Listing list_dataset(const Detected& detected, const DatasetOptions& options) {
  check_dataset_options(detected, options);
  Listing listing = list_format(detected, options);
  std::vector<std::string>& warnings = std::visit(WarningsOf(), listing);
  warnings.insert(warnings.begin(), detected.warnings.begin(), detected.warnings.end());
  if (!options.label_columns.empty() && detected.format != Format::Csv)
    warnings.push_back(fmt::format("the label columns are ignored, since {} is no table", detected.folder.path));
  return listing;
}

std::vector<std::int64_t> count_classes(const std::vector<std::int64_t>& labels, std::size_t classes) {
  std::vector<std::int64_t> counts(classes);
  for (const std::int64_t label : labels) ++counts[label];
  return counts;
}

void warn_of_gaps(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                  bool has_test, std::vector<std::string>& warnings) {
  const std::vector<std::int64_t> counts = count_classes(train_labels, class_names.size());
  std::vector<std::string> unseen;
  for (std::size_t label = 0; label < counts.size(); ++label) {
    if (counts[label] == 0) unseen.push_back("'" + class_names[label] + "'");
  }
  warn_of(unseen, "no training images in class", warnings);
  if (!has_test) warnings.emplace_back("there is no test split");
}

DataSplits open_dataset(const std::string& path, const DatasetOptions& options, ImageTypes image_types) {
  require_range("open_dataset", "image_size", options.image_size, 0, 16'384);
  Listing listing = list_dataset(detect_dataset(path, options.objects, image_types), options);
  std::vector<std::string> unreadable;
  if (options.skip_unreadable) unreadable = drop_unreadable(path, listing);
  DataSplits splits = std::visit(Opener{options}, std::move(listing));
  splits.unreadable = std::move(unreadable);
  return splits;
}

}  // namespace detail

DataSplits open_dataset(const std::string& path, const DatasetOptions& options) {
  return detail::open_dataset(path, options, detail::ImageTypes::All);
}

}  // namespace halftone
