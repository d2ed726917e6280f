// What open_dataset and inspect_dataset share.
#pragma once

#include <halftone/data/dataset.h>

#include <variant>

#include "data/formats/image_folder.h"
#include "data/formats/mask_files.h"
#include "data/opening/detect.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// What a format's reader returns. CIFAR and IDX are read whole; the others list files that are decoded later.
using Listing = std::variant<DataSplits, ImageListing, MaskListing, SceneListing>;

/// Throws for an option that is out of range, or that the format has no use for.
Listing list_dataset(const Detected& detected, const DatasetOptions& options);

std::vector<std::int64_t> count_classes(const std::vector<std::int64_t>& labels, std::size_t classes);

/// Adds the warnings that apply to every format without masks: classes with nothing to train on, and a missing test
/// split.
void warn_of_gaps(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                  bool has_test, std::vector<std::string>& warnings);

}  // namespace halftone::detail
