// A set's bytes on the device, and the table that normalises them there.
#pragma once

#include "data/sources/image_source.h"

namespace halftone::detail {

void check_normalization(const char* loader, const Normalization& normalization, std::int64_t channels);
/// See AssembleBatch::levels.
Tensor normalized_levels(const Normalization& normalization, std::int64_t channels, Device device);

/// UInt8 [N, H, W, C].
Tensor upload_whole_set(const ImageSource& source, Device device);

}  // namespace halftone::detail
