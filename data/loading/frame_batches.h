// The loader's batches of a set with masks.
#pragma once

#include "data/augment/assemble_frames.h"
#include "data/loading/frame_stream.h"
#include "data/loading/sampler.h"
#include "data/sources/frame_source.h"

namespace halftone::detail {

class FrameBatches {
 public:
  /// `levels` is the table from normalized_levels(). The batches are made on its device.
  FrameBatches(std::shared_ptr<const FrameSource> source, LoaderOptions options, Tensor levels);

  Batch batch(Sampler& sampler, int64_t epoch, int64_t index);

 private:
  void draw_views(Sampler& sampler, int64_t epoch);
  ImageShape batch_shape(const Sampler::Range& whole_batch) const;
  std::vector<FrameStream::Samples> upcoming(Sampler& sampler, int64_t epoch, int64_t index) const;

  std::shared_ptr<const FrameSource> source_;
  LoaderOptions options_;
  Tensor levels_;
  std::vector<int64_t> set_offsets_;  ///< Of each frame in the whole set, and of the end.
  Tensor resident_;                   ///< The whole set on the device, unless it is streamed.
  std::optional<FrameStream> stream_;

  std::optional<int64_t> viewed_epoch_;
  /// In the order of `viewed_epoch_`. When streaming, offsets count as if the frames were stored in this order.
  std::vector<FrameView> views_;
  Tensor device_views_;
};

}  // namespace halftone::detail
