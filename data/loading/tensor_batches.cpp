#include "data/loading/tensor_batches.h"

#include <halftone/core/launch.h>
#include <halftone/core/ops.h>

#include "core/device/memory.h"

namespace halftone::detail {

TensorBatches::TensorBatches(std::shared_ptr<const TensorSource> source, const LoaderOptions& options, Device device)
    : source_(std::move(source)), options_(options), device_(device) {
  const CropOptions& crop = options.crop;
  if (options.flip || options.shift != 0 || options.jitter != 0 || crop.height != 0 || crop.min_scale != 1 ||
      crop.max_scale != 1 || crop.color_jitter != 0) {
    fail("DataLoader",
         "flip, shift, jitter and crop are for 8-bit images with labels or masks. Augment other samples "
         "in SampleSource::read, or in the step");
  }
  const SampleLayout& layout = source_->layout();
  const Field& input = layout.fields[0];
  const auto& [means, deviations] = options.normalization;
  if (!means.empty() && !input.is_image() && !is_floating(input.dtype))
    fail("DataLoader", "the inputs are {}, which cannot be normalised", input.text());
  if (input.is_image() || !means.empty()) {
    std::vector<double> scales(source_->shape().channels, input.is_image() ? 1.0 / 255 : 1.0);
    std::vector<double> shifts(scales.size());
    for (std::size_t c = 0; c < means.size(); ++c) {
      scales[c] /= deviations[c];
      shifts[c] = -means[c] / deviations[c];
    }
    Shape by_channel(std::max<std::size_t>(input.shape.size(), 1), 1);
    by_channel[0] = std::ssize(scales);
    scale_ = tensor(scales, {.device = device}).reshape(by_channel);
    shift_ = tensor(shifts, {.device = device}).reshape(by_channel);
  }

  const int64_t size = source_->size();
  if (!layout.is_fixed || size * layout.bytes() > options.resident_bytes.value_or(available_bytes(device) / 4)) {
    // Without a cache: the samples are on the host already, or must be read afresh.
    stream_.emplace(source_, 0, device);
    return;
  }
  for (const Field& field : layout.fields)
    resident_.push_back(empty(field.stacked(size), {.dtype = field.dtype, .device = device}));
  const int64_t piece = std::max<int64_t>((1 << 24) / layout.bytes(), 1);
  for (int64_t first = 0; first < size; first += piece) {
    const int64_t count = std::min(piece, size - first);
    std::vector<std::uint8_t> frames(count * layout.bytes());
    for (int64_t i = 0; i < count; ++i) source_->read_frame(first + i, &frames[i * layout.bytes()]);
    const std::vector<Tensor> parts =
        unpack(from_memory(frames.data(), DType::UInt8, {std::ssize(frames)}, {.device = device}), count);
    for (std::size_t i = 0; i < parts.size(); ++i) resident_[i].slice(0, first, first + count).copy_(parts[i]);
  }
}

std::vector<Tensor> TensorBatches::unpack(const Tensor& frames, int64_t count) const {
  const int64_t pitch = source_->layout().bytes();
  std::vector<Tensor> fields;
  int64_t offset = 0;
  for (const Field& field : source_->layout().fields) {
    fields.push_back(empty(field.stacked(count), {.dtype = field.dtype, .device = device_}));
    if (count == 0) continue;
    const Tensor bytes =
        frames.slice(0, 0, count * pitch).reshape({count, pitch}).slice(1, offset, offset + field.bytes()).contiguous();
    launch("unpack_field", {bytes}, {fields.back()}, [total = bytes.numel()](const LaunchContext& context) {
      copy_bytes(context.writes[0], context.reads[0], total, static_cast<GpuStream>(context.stream));
    });
    offset += field.bytes();
  }
  return fields;
}

std::vector<Tensor> TensorBatches::normalized(std::vector<Tensor> batch) const {
  if (scale_.defined()) batch[0] = batch[0] * scale_ + shift_;
  return batch;
}

std::vector<Tensor> TensorBatches::gathered(const Tensor& samples) const {
  std::vector<Tensor> batch;
  for (const Tensor& field : resident_) batch.push_back(index_select(field, 0, samples));
  return normalized(std::move(batch));
}

std::vector<Tensor> TensorBatches::streamed(Sampler& sampler, int64_t epoch, int64_t index) {
  const int64_t batches = sampler.batches();
  const std::vector<FrameStream::Samples> upcoming =
      FrameStream::upcoming(index, batches, sampler.own_part(0).count, options_.shuffle,
                            [&](int64_t next) { return sampler.samples(epoch + next / batches, next % batches); });
  const int64_t count = std::ssize(upcoming.front());
  return normalized(unpack(count > 0 && stream_ ? stream_->fetch(upcoming) : Tensor(), count));
}

}  // namespace halftone::detail
