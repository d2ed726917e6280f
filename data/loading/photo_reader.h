// Reads what the kernels of AugmentOptions need of each image: no more than its crop, or its JPEG for the GPU to
// decode.
#pragma once

#include "data/loading/batch_stream.h"
#include "data/sources/image_source.h"

namespace halftone::detail {

/// A record is a PhotoRecord, followed by the sample's targets unless those are labels.
SampleReader photo_reader(const std::shared_ptr<const ImageSource>& source, const LoaderOptions& options,
                          bool has_device_decoder);

}  // namespace halftone::detail
