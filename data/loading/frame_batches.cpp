#include "data/loading/frame_batches.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/launch/kernel_launch.h"
#include "data/augment/draws.h"
#include "data/loading/frame_cache.h"

namespace halftone::detail {
namespace {

static_assert(AssembleFrames::kPaddingLabel == kIgnoredLabel);

/// A larger set is streamed: that hardly slows a step, and leaves the device's memory to the activations.
constexpr int64_t kMostResidentBytes = int64_t{2} << 30;
/// A resident set is decoded and uploaded in pieces of about this size, so the host never holds all of it.
constexpr int64_t kFrameUploadBytes = int64_t{1} << 27;

Tensor upload_whole_set(const FrameSource& source, const std::vector<int64_t>& offsets, Device device) {
  Tensor frames = empty({offsets.back()}, {.dtype = DType::UInt8, .device = device});
  for (int64_t first = 0, last = 0; first < source.size(); first = last) {
    while (last < source.size() && offsets[last] - offsets[first] < kFrameUploadBytes) ++last;
    std::vector<std::uint8_t> piece(offsets[last] - offsets[first]);
    parallel_for(last - first, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = first + begin; i < first + end; ++i) source.read_frame(i, &piece[offsets[i] - offsets[first]]);
    });
    frames.slice(0, offsets[first], offsets[last])
        .copy_(from_memory(piece.data(), DType::UInt8, {std::ssize(piece)}, {.device = device}));
  }
  return frames;
}

}  // namespace

FrameBatches::FrameBatches(std::shared_ptr<const FrameSource> source, LoaderOptions options, Tensor levels)
    : source_(std::move(source)),
      options_(std::move(options)),
      levels_(std::move(levels)),
      stream_(make_reader(), levels_.device()) {}

SampleReader FrameBatches::make_reader() {
  const auto view_of_slot = [source = source_, options = options_](const SampleSlot& slot, int64_t offset) {
    const ImageShape& shape = source->shape_of(slot.sample());
    const CropOptions& crop = options.crop;
    FrameView view = draw_view(shape, shape, crop.height > 0 ? ImageShape{0, crop.height, crop.width} : shape, crop,
                               options.flip, {augmentation_state(options.seed, slot.epoch()), slot.sample()});
    view.offset = offset;
    return view;
  };
  std::vector<int64_t> offsets{0};
  for (int64_t i = 0; i < source_->size(); ++i) offsets.push_back(offsets.back() + source_->frame_bytes(i));
  const Device device = levels_.device();
  const bool varies = source_->origin().varies;
  if (!varies &&
      offsets.back() <= options_.resident_bytes.value_or(std::min(available_bytes(device) / 4, kMostResidentBytes))) {
    resident_ = upload_whole_set(*source_, offsets, device);
    return {sizeof(FrameView), [view_of_slot, offsets](const SampleSlot& slot) {
              slot.store(view_of_slot(slot, offsets[slot.sample()]));
            }};
  }
  const auto cache = std::make_shared<FrameCache>(
      source_->size(), [source = source_](int64_t index, std::uint8_t* frame) { source->read_frame(index, frame); },
      varies ? 0 : options_.cache_bytes);
  return {sizeof(FrameView), [view_of_slot, cache, source = source_](const SampleSlot& slot) {
            const SampleSlot::Payload frame = slot.claim(source->frame_bytes(slot.sample()));
            cache->read(slot.sample(), frame.bytes);
            slot.store(view_of_slot(slot, frame.offset));
          }};
}

ImageShape FrameBatches::batch_shape(Sampler& sampler, int64_t epoch, int64_t index) const {
  ImageShape shape{source_->shape().channels, options_.crop.height, options_.crop.width};
  if (shape.height > 0) return shape;
  const auto [first, count] = sampler.whole_batch(index);
  for (const int64_t sample : std::span(sampler.order(epoch)).subspan(first, count)) {
    shape.height = std::max(shape.height, source_->shape_of(sample).height);
    shape.width = std::max(shape.width, source_->shape_of(sample).width);
  }
  return shape;
}

std::vector<Tensor> FrameBatches::batch(Sampler& sampler, int64_t epoch, int64_t index) {
  const Uploaded uploaded = stream_.fetch(sampler, epoch, index);
  const auto [channels, height, width] = batch_shape(sampler, epoch, index);
  const Tensor images = empty({uploaded.count, height, width, channels}, {.device = levels_.device()});
  const Tensor labels = empty({uploaded.count, height, width}, {.dtype = DType::UInt8, .device = levels_.device()});

  Launch<AssembleFrames> assemble(
      "assemble_frames",
      {.count = labels.numel(), .channels = static_cast<int>(channels), .height = height, .width = width});
  assemble.read(assemble->views, uploaded.block);
  assemble.read(assemble->frames, resident_.defined() ? resident_ : uploaded.block);
  assemble.read(assemble->levels, levels_);
  assemble.write(assemble->images, images);
  assemble.write(assemble->labels, labels);
  assemble.run();
  return {images.permute({0, 3, 1, 2}), labels};
}

}  // namespace halftone::detail
