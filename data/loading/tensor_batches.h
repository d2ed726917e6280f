// A DataLoader's batches from a set of tensors. Each is a list: the inputs, and then their targets.
#pragma once

#include "data/loading/frame_stream.h"
#include "data/loading/sampler.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {

class TensorBatches {
 public:
  /// Throws for an augmentation, since nothing says what it should do to the targets.
  TensorBatches(std::shared_ptr<const TensorSource> source, const LoaderOptions& options, Device device);

  /// Whether the whole set is on the device. It then takes gathered(), and otherwise streamed().
  bool is_resident() const { return !resident_.empty(); }
  /// `samples` is Int64, on the device.
  std::vector<Tensor> gathered(const Tensor& samples) const;
  std::vector<Tensor> streamed(Sampler& sampler, int64_t epoch, int64_t index);

 private:
  /// Splits `count` frames into their fields.
  std::vector<Tensor> unpack(const Tensor& frames, int64_t count) const;
  std::vector<Tensor> normalized(std::vector<Tensor> batch) const;

  std::shared_ptr<const TensorSource> source_;
  LoaderOptions options_;
  Device device_;
  // Inputs become input * scale + shift, unless these are undefined.
  Tensor scale_;
  Tensor shift_;
  std::vector<Tensor> resident_;
  std::optional<FrameStream> stream_;
};

}  // namespace halftone::detail
