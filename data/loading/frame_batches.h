// The loader's batches of a set with masks.
#pragma once

#include "data/loading/batch_stream.h"
#include "data/sources/frame_source.h"

namespace halftone::detail {

class FrameBatches {
 public:
  /// `levels` is the table from normalized_levels(). The batches are made on its device.
  FrameBatches(std::shared_ptr<const FrameSource> source, LoaderOptions options, Tensor levels);

  /// The images and their masks.
  std::vector<Tensor> batch(Sampler& sampler, int64_t epoch, int64_t index);

 private:
  /// Uploads the set if it is to be resident. A record is a FrameView, and otherwise a payload is a frame.
  SampleReader make_reader();
  ImageShape batch_shape(Sampler& sampler, int64_t epoch, int64_t index) const;

  std::shared_ptr<const FrameSource> source_;
  LoaderOptions options_;
  Tensor levels_;
  Tensor resident_;  ///< The whole set on the device, unless its frames are streamed.
  BatchStream stream_;
};

}  // namespace halftone::detail
