// The loader's batches of 8-bit images that have a label each, or that AugmentOptions apply to.
#pragma once

#include "data/loading/batch_stream.h"
#include "data/sources/image_source.h"

namespace halftone::detail {

class ImageBatches {
 public:
  /// `levels` is the table from normalized_levels(). The batches are made on its device. The `decoder` may be null.
  ImageBatches(std::shared_ptr<const ImageSource> source, LoaderOptions options, Tensor levels,
               std::unique_ptr<DeviceJpegDecoder> decoder);

  bool is_resident() const { return !stream_; }
  /// The images, and then their targets. `samples` holds the batch's on the device.
  std::vector<Tensor> batch(Sampler& sampler, int64_t epoch, int64_t index, const Tensor& samples);
  /// From a resident set, for an epoch that is on the device.
  Batch assemble(const Tensor& samples, const Tensor& epoch) const;

 private:
  /// Flips, shifts and normalises. `pixels` is the resident set, or the batch's images of this shape. The epoch is
  /// `known_epoch`, unless `epoch` is defined.
  Batch assemble(const Tensor& samples, const Tensor& pixels, const ImageShape& shape, int64_t known_epoch,
                 const Tensor& epoch) const;
  std::vector<Tensor> augmented(const Uploaded& uploaded, const Tensor& samples, int64_t epoch,
                                int64_t first_sample) const;

  std::shared_ptr<const ImageSource> source_;
  LoaderOptions options_;
  Tensor levels_;
  Tensor set_labels_;  ///< Undefined for a set with other targets.
  Tensor resident_;
  int64_t record_bytes_ = 0;
  std::optional<BatchStream> stream_;
};

}  // namespace halftone::detail
