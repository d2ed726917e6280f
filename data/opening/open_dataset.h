// The steps that open_dataset and inspect_dataset share: finding the data set, and listing it.
#pragma once

#include <variant>

#include "data/formats/image_folder.h"
#include "data/formats/mask_files.h"
#include "data/formats/table/table.h"
#include "data/sources/scene.h"

namespace halftone::detail {

enum class Format : std::uint8_t {
  Cifar10,
  Cifar100,
  Idx,
  Tensors,
  ImageFolder,
  Omniglot,
  Cityscapes,
  MaskFolder,
  Coco,
  CityscapesInstances,
  InstanceFolder,
  Voc,
  Yolo,
  Csv
};

/// As DataSplits::format has it.
std::string_view format_name(Format format);

struct Detected {
  Format format;
  Folder folder;
  /// The name of the file in that folder which holds the set, if it is packed, or of the table or YAML that was given.
  std::string file{};
  ImageTypes image_types = ImageTypes::All;
  std::vector<std::string> warnings{};
};

/// Finds the data set at or just below `path`, and throws if there is none or more than one. See DatasetOptions for
/// `objects`. With ImageTypes::PngAndJpeg, it knows only the formats that release 0.1.0 did.
Detected detect_dataset(const std::string& path, bool objects, ImageTypes image_types = ImageTypes::All);

/// As the public open_dataset(), which takes all types.
DataSplits open_dataset(const std::string& path, const DatasetOptions& options, ImageTypes image_types);

/// What a format's reader returns. CIFAR, IDX and tensors are read whole; the others list files that are decoded later.
using Listing = std::variant<DataSplits, ImageListing, MaskListing, SceneListing, TargetListing>;

/// Throws for an option that is out of range, or that the format has no use for.
Listing list_dataset(const Detected& detected, const DatasetOptions& options);

/// Decodes every file, removes those that fail from the listing, and returns their errors. Throws, naming `path`, if
/// they are more than a tenth.
std::vector<std::string> drop_unreadable(const std::string& path, Listing& listing);

std::vector<std::int64_t> count_classes(const std::vector<std::int64_t>& labels, std::size_t classes);

/// Adds the warnings that apply to every format without masks: classes with nothing to train on, and a missing test
/// split.
void warn_of_gaps(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                  bool has_test, std::vector<std::string>& warnings);

}  // namespace halftone::detail
