#include "data/opening/open_dataset.h"

#include "core/base/check.h"
#include "data/formats/cifar.h"
#include "data/formats/cityscapes.h"
#include "data/formats/coco.h"
#include "data/formats/idx.h"
#include "data/formats/instance_masks.h"
#include "data/formats/mask_folder.h"
#include "data/formats/omniglot.h"

namespace halftone {
namespace detail {

void check_dataset_options(const Detected& detected, const DatasetOptions& options) {
  if (options.objects && !detected.has_objects()) {
    fail(detected.folder.path,
         "has no objects to detect. Those come from COCO JSON, Cityscapes, or images beside masks that number them");
  }
  const bool takes_void_label = detected.format == Format::InstanceFolder;
  if ((options.classes || (options.void_label && !takes_void_label)) && detected.format != Format::MaskFolder) {
    fail(detected.folder.path,
         "has classes of its own. A class count and a void label are for folders of images and masks");
  }
  if (options.classes && (*options.classes < 1 || *options.classes > kIgnoredLabel)) {
    fail("open_dataset", "classes is {}; it must be 1 to {}", *options.classes, kIgnoredLabel);
  }
  if (options.void_label && (*options.void_label < 0 || *options.void_label > kIgnoredLabel)) {
    fail("open_dataset", "void_label is {}; it must be 0 to {}", *options.void_label, kIgnoredLabel);
  }
}

MaskListing list_masks(const Detected& detected, const DatasetOptions& options) {
  return detected.format == Format::Cityscapes ? list_cityscapes(detected.folder)
                                               : list_mask_folders(detected.folder, options);
}

SceneListing list_scenes(const Detected& detected, const DatasetOptions& options) {
  SceneListing listing = detected.format == Format::Coco             ? list_coco(detected.folder)
                         : detected.format == Format::InstanceFolder ? list_instance_folders(detected.folder, options)
                                                                     : list_cityscapes_instances(detected.folder);
  if (listing.problems.empty()) warn_of_unusable_objects(listing);
  return listing;
}

ImageListing list_classes(const Detected& detected, bool separate_classes) {
  if (detected.format == Format::ImageFolder) return list_images(detected.folder, separate_classes);
  if (!separate_classes) {
    fail(detected.folder.path,
         "is Omniglot, whose splits each have their own classes. It needs a few-shot model such as matching, or in C++ "
         "the option separate_classes");
  }
  return list_omniglot(detected.folder);
}

DataSplits open_detected(const Detected& detected, const DatasetOptions& options) {
  if (detected.has_masks()) return open_masks(list_masks(detected, options));
  if (detected.has_objects()) return open_scenes(list_scenes(detected, options));
  if (detected.format == Format::Cifar10) return open_cifar10(detected.folder, detected.archive);
  if (detected.format == Format::Cifar100) return open_cifar100(detected.folder, detected.archive);
  if (detected.format == Format::Idx) return open_idx(detected.folder);
  return open_image_folder(list_classes(detected, options.separate_classes), options);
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
  constexpr std::int64_t kMaxImageSize = 16'384;
  if (options.image_size < 0 || options.image_size > kMaxImageSize) {
    detail::fail("open_dataset", "image_size is {}; it must be 0 to {}", options.image_size, kMaxImageSize);
  }
  const detail::Detected detected = detail::detect_dataset(path, options.objects);
  detail::check_dataset_options(detected, options);
  DataSplits splits = detail::open_detected(detected, options);
  if (detected.has_masks() || detected.has_objects()) return splits;
  detail::warn_of_gaps(splits.train.class_names(), splits.train.labels(), splits.test.size() > 0, splits.warnings);
  return splits;
}

}  // namespace halftone
