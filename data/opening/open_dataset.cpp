#include "data/opening/open_dataset.h"

#include "core/base/check.h"
#include "data/formats/cityscapes.h"
#include "data/formats/image_folder.h"
#include "data/formats/readers.h"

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
    case Format::MaskFolder: return false;
    case Format::Coco:
    case Format::CityscapesInstances:
    case Format::InstanceFolder: return true;
  }
  __builtin_unreachable();
}

void check_dataset_options(const Detected& detected, const DatasetOptions& options) {
  if (options.objects && !has_objects(detected.format)) {
    fail(detected.folder.path,
         "has no objects to detect. Those come from COCO JSON, Cityscapes, or images beside masks that number them");
  }
  const bool takes_void_label = detected.format == Format::InstanceFolder;
  if ((options.classes || (options.void_label && !takes_void_label)) && detected.format != Format::MaskFolder) {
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
  DataSplits operator()(ImageListing listing) const { return (*this)(open_image_folder(std::move(listing), options)); }
  DataSplits operator()(MaskListing listing) const { return open_masks(std::move(listing)); }
  DataSplits operator()(SceneListing listing) const { return open_scenes(std::move(listing)); }
};

}  // namespace

Listing list_dataset(const Detected& detected, const DatasetOptions& options) {
  check_dataset_options(detected, options);
  const Folder& folder = detected.folder;
  switch (detected.format) {
    case Format::Cifar10: return open_cifar10(folder, detected.archive);
    case Format::Cifar100: return open_cifar100(folder, detected.archive);
    case Format::Idx: return open_idx(folder);
    case Format::Tensors: return open_tensor_files(folder);
    case Format::ImageFolder: return list_images(folder, options.separate_classes);
    case Format::Omniglot:
      if (options.separate_classes) return list_omniglot(folder);
      fail(folder.path,
           "is Omniglot, whose splits each have their own classes. It needs a few-shot model such as matching, or in "
           "C++ the option separate_classes");
    case Format::Cityscapes: return list_cityscapes(folder);
    case Format::MaskFolder: return list_mask_folders(folder, options);
    case Format::Coco: return with_object_warnings(list_coco(folder));
    case Format::CityscapesInstances: return with_object_warnings(list_cityscapes_instances(folder));
    case Format::InstanceFolder: return with_object_warnings(list_instance_folders(folder, options));
  }
  __builtin_unreachable();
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

}  // namespace detail

DataSplits open_dataset(const std::string& path, const DatasetOptions& options) {
  detail::require_range("open_dataset", "image_size", options.image_size, 0, 16'384);
  detail::Listing listing = detail::list_dataset(detail::detect_dataset(path, options.objects), options);
  std::vector<std::string> unreadable;
  if (options.skip_unreadable) unreadable = detail::drop_unreadable(path, listing);
  DataSplits splits = std::visit(detail::Opener{options}, std::move(listing));
  splits.unreadable = std::move(unreadable);
  return splits;
}

}  // namespace halftone
