// A DataLoader's batches from a set of tensors. Each is a list: the inputs, and then their targets.
#pragma once

#include "data/loading/batch_stream.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {

/// Stacks the `fields` that follow each other from `offset` on in every record.
std::vector<Tensor> unpack_fields(const Uploaded& records, int64_t record_bytes, int64_t offset,
                                  std::span<const Field> fields);

class TensorBatches {
 public:
  /// Throws for an augmentation, since nothing says what it should do to the targets.
  TensorBatches(std::shared_ptr<const TensorSource> source, const LoaderOptions& options, Device device);

  /// Whether the whole set is on the device. It then takes gathered(), and otherwise streamed().
  bool is_resident() const { return !stream_; }
  /// `samples` is Int64, on the device.
  std::vector<Tensor> gathered(const Tensor& samples) const;
  std::vector<Tensor> streamed(Sampler& sampler, int64_t epoch, int64_t index);

 private:
  std::vector<Tensor> unpack(const Uploaded& frames) const;
  std::vector<Tensor> normalized(std::vector<Tensor> batch) const;

  std::shared_ptr<const TensorSource> source_;
  // Inputs become input * scale + shift, unless these are undefined.
  Tensor scale_;
  Tensor shift_;
  std::vector<Tensor> resident_;
  std::unique_ptr<BatchStream> stream_;
};

}  // namespace halftone::detail
