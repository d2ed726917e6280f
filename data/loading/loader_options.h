// Checking the loaders' options.
#pragma once

#include <halftone/data/loader.h>

namespace halftone::detail {

/// Throws for an option that is out of range, or that is not for this kind of set.
void check_loader_options(const Dataset& dataset, const LoaderOptions& options);
void check_augment_ranges(const AugmentOptions& augment);
void check_crop(const char* loader, const CropOptions& crop);

}  // namespace halftone::detail
