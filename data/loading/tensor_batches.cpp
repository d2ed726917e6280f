#include "data/loading/tensor_batches.h"

#include <halftone/core/launch.h>
#include <halftone/core/ops.h>

#include "core/base/parallel.h"
#include "core/device/memory.h"

namespace halftone::detail {

std::vector<Tensor> unpack_fields(const Uploaded& records, int64_t record_bytes, int64_t offset,
                                  std::span<const Field> fields) {
  const int64_t count = records.count;
  std::vector<Tensor> stacked;
  for (const Field& field : fields) {
    stacked.push_back(empty(field.stacked(count), {.dtype = field.dtype, .device = records.block.device()}));
    if (count == 0) continue;
    const Tensor rows = records.block.slice(0, 0, count * record_bytes).reshape({count, record_bytes});
    const Tensor bytes = rows.slice(1, offset, offset + field.bytes()).contiguous();
    launch("unpack_field", {bytes}, {stacked.back()}, [total = bytes.numel()](const LaunchContext& context) {
      copy_bytes(context.writes[0], context.reads[0], total, static_cast<GpuStream>(context.stream));
    });
    offset += field.bytes();
  }
  return stacked;
}

TensorBatches::TensorBatches(std::shared_ptr<const TensorSource> source, const LoaderOptions& options, Device device)
    : source_(std::move(source)) {
  const CropOptions& crop = options.crop;
  if (options.flip || options.shift != 0 || options.jitter != 0 || crop.height != 0 || crop.min_scale != 1 ||
      crop.max_scale != 1 || crop.color_jitter != 0) {
    fail(
        "DataLoader",
        "flip, shift, jitter and crop are for 8-bit images with labels or masks. For 8-bit images whose targets "
        "hold wherever the image moves, also set augment. Augment other samples in SampleSource::read, or in the step");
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
  if (source_->origin().varies ||
      size * layout.bytes() > options.resident_bytes.value_or(available_bytes(device) / 4)) {
    // Without a cache: the samples are on the host already, or must be read afresh.
    const auto read = [set = source_](const SampleSlot& slot) { set->read_frame(slot.sample(), slot.record().data()); };
    stream_ = std::make_unique<BatchStream>(SampleReader{layout.bytes(), read}, device);
    return;
  }
  for (const Field& field : layout.fields)
    resident_.push_back(empty(field.stacked(size), {.dtype = field.dtype, .device = device}));
  const int64_t piece = std::max<int64_t>((1 << 24) / layout.bytes(), 1);
  for (int64_t first = 0; first < size; first += piece) {
    const int64_t count = std::min(piece, size - first);
    std::vector<std::uint8_t> frames(count * layout.bytes());
    parallel_for(count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) source_->read_frame(first + i, &frames[i * layout.bytes()]);
    });
    const std::vector<Tensor> parts =
        unpack({count, from_memory(frames.data(), DType::UInt8, {std::ssize(frames)}, {.device = device})});
    for (std::size_t i = 0; i < parts.size(); ++i) resident_[i].slice(0, first, first + count).copy_(parts[i]);
  }
}

std::vector<Tensor> TensorBatches::unpack(const Uploaded& frames) const {
  return unpack_fields(frames, source_->layout().bytes(), 0, source_->layout().fields);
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
  return normalized(unpack(stream_->fetch(sampler, epoch, index)));
}

}  // namespace halftone::detail
