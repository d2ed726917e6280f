#include "data/loading/image_batches.h"

#include <halftone/core/ops.h>

#include "core/launch/kernel_launch.h"
#include "data/augment/assemble_batch.h"
#include "data/augment/photo_passes.h"
#include "data/loading/device_images.h"
#include "data/loading/frame_cache.h"
#include "data/loading/photo_reader.h"
#include "data/loading/tensor_batches.h"

namespace halftone::detail {
namespace {

/// A record is an image as the set gives it. Only files are worth caching: other sets are in memory, or a user's own.
SampleReader image_reader(const std::shared_ptr<const ImageSource>& source, std::optional<int64_t> cache_bytes) {
  const auto cache = std::make_shared<FrameCache>(
      source->size(), [source](int64_t index, std::uint8_t* pixels) { source->read(index, pixels); },
      source->origin().file ? cache_bytes : 0);
  return {source->shape().bytes(), [cache](const SampleSlot& slot) { cache->read(slot.sample(), slot.record()); }};
}

}  // namespace

ImageBatches::ImageBatches(std::shared_ptr<const ImageSource> source, LoaderOptions options, Tensor levels,
                           std::unique_ptr<DeviceJpegDecoder> decoder)
    : source_(std::move(source)), options_(std::move(options)), levels_(std::move(levels)) {
  const Device device = levels_.device();
  if (!source_->labels().empty()) set_labels_ = tensor(source_->labels(), {.device = device});
  const bool may_stay = !augments(options_.augment) && !source_->origin().varies;
  if (may_stay &&
      source_->size() * source_->shape().bytes() <= options_.resident_bytes.value_or(available_bytes(device) / 4)) {
    resident_ = upload_whole_set(*source_, device);
    return;
  }
  SampleReader reader = augments(options_.augment) ? photo_reader(source_, options_, decoder != nullptr)
                                                   : image_reader(source_, options_.cache_bytes);
  record_bytes_ = reader.record_bytes;
  stream_.emplace(std::move(reader), device, std::move(decoder));
}

std::vector<Tensor> ImageBatches::batch(Sampler& sampler, int64_t epoch, int64_t index, const Tensor& samples) {
  const Uploaded uploaded = stream_ ? stream_->fetch(sampler, epoch, index) : Uploaded{.block = resident_};
  if (augments(options_.augment))
    return augmented(uploaded, samples, epoch, uploaded.count > 0 ? sampler.samples(epoch, index).front() : 0);
  const auto [images, labels] = assemble(samples, uploaded.block, source_->shape(), epoch, {});
  return {images, labels};
}

Batch ImageBatches::assemble(const Tensor& samples, const Tensor& epoch) const {
  return assemble(samples, resident_, source_->shape(), 0, epoch);
}

Batch ImageBatches::assemble(const Tensor& samples, const Tensor& pixels, const ImageShape& shape, int64_t known_epoch,
                             const Tensor& epoch) const {
  const auto [channels, height, width] = shape;
  const int64_t count = samples.numel();
  const Device device = levels_.device();
  const Tensor images = empty({count, height, width, channels}, {.device = device});
  const Tensor labels = set_labels_.defined() ? empty({count}, {.dtype = DType::Int64, .device = device}) : Tensor();
  Launch<AssembleBatch> launch("assemble_batch",
                               {.count = count * ceil_div<int64_t>(height * width, AssembleBatch::kPixelsPerCall),
                                .channels = channels,
                                .height = height,
                                .width = width,
                                .set_size = source_->size(),
                                .resident = is_resident(),
                                .flip = options_.flip,
                                .alternate_flips = options_.alternate_flips,
                                .shift = options_.shift,
                                .reflect = options_.reflect,
                                .jitter = static_cast<float>(options_.jitter),
                                .first_epoch = augmentation_state(options_.seed, 0),
                                .known_epoch = known_epoch});
  launch.report(launch->no_such_sample, "DataLoader: there is no sample {0} among {1}");
  launch.read(launch->samples, samples);
  launch.read(launch->epoch, epoch);
  launch.read(launch->set_labels, set_labels_);
  launch.read(launch->pixels, pixels);
  launch.read(launch->levels, levels_);
  launch.write(launch->images, images);
  launch.write(launch->labels, labels);
  launch.run();
  return {images.permute({0, 3, 1, 2}), labels};
}

std::vector<Tensor> ImageBatches::augmented(const Uploaded& uploaded, const Tensor& samples, int64_t epoch,
                                            int64_t first_sample) const {
  const AugmentOptions& augment = options_.augment;
  const BatchSize size = batch_size_in(epoch, augment, source_->shape());
  const PhotoPasses passes{uploaded.count, size, uploaded.block, record_bytes_};
  const Tensor pixels = passes.edited(passes.resized(uploaded.decoded), edit_rounds(augment));
  const auto [images, labels] = assemble(samples, pixels, {size.channels, size.height, size.width}, epoch, {});

  std::vector<Tensor> batch{labels};
  if (!labels.defined()) {
    const std::span fields = dynamic_cast<const TensorSource&>(*source_).layout().fields;
    batch = unpack_fields(uploaded, record_bytes_, sizeof(PhotoRecord), fields.subspan(1));
  }
  const Mixing mixing = draw_mixing(size, augment, {augmentation_state(options_.seed, epoch), first_sample});
  if (mixes(augment)) {
    if (labels.defined()) batch = {one_hot(labels, std::ssize(source_->class_names())).to(DType::Float32)};
    for (Tensor& target : batch) target = target * mixing.own_share + roll(target, {1}, {0}) * (1 - mixing.own_share);
  }
  batch.insert(batch.begin(), mixes(augment) || augment.erase > 0 ? passes.erased_and_mixed(images, mixing) : images);
  return batch;
}

}  // namespace halftone::detail
