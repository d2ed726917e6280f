// What open_dataset and inspect_dataset share.
#pragma once

#include <halftone/data/dataset.h>

#include "data/formats/image_folder.h"
#include "data/formats/mask_files.h"
#include "data/opening/detect.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// Throws for an option that is out of range, or that the format has no use for.
void check_dataset_options(const Detected& detected, const DatasetOptions& options);

/// For the formats with masks.
MaskListing list_masks(const Detected& detected, const DatasetOptions& options);

/// For the formats with objects.
SceneListing list_scenes(const Detected& detected, const DatasetOptions& options);

/// For the formats with class folders.
ImageListing list_classes(const Detected& detected, bool separate_classes);

/// With the format's own warnings only.
DataSplits open_detected(const Detected& detected, const DatasetOptions& options);

std::vector<std::int64_t> count_classes(const std::vector<std::int64_t>& labels, std::size_t classes);

/// Adds the warnings that apply to every format without masks: classes with nothing to train on, and a missing test
/// split.
void warn_of_gaps(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                  bool has_test, std::vector<std::string>& warnings);

}  // namespace halftone::detail
