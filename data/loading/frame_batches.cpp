#include "data/loading/frame_batches.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"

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

FrameView draw_view(const ImageShape& shape, const LoaderOptions& options, const RandomState& random, int64_t sample) {
  const CropOptions& crop = options.crop;
  const RandomBits geometry = random.bits(2 * sample);
  const RandomBits color = random.bits(2 * sample + 1);
  const double scale = crop.min_scale + (crop.max_scale - crop.min_scale) * unit_float(geometry.word[0]);
  const auto scaled = [scale](int64_t length) {
    return static_cast<int>(std::max<int64_t>(std::llround(static_cast<double>(length) * scale), 1));
  };
  const auto corner = [&](int64_t length, int64_t crop_length, std::uint32_t bits) {
    const int64_t slack = std::max<int64_t>(scaled(length) - (crop_length > 0 ? crop_length : length), 0);
    return static_cast<int>((bits * (slack + 1)) >> 32);
  };
  const auto factor = [&](std::uint32_t bits) {
    return static_cast<int>(std::lround(FrameView::kUnit * (1 + crop.color_jitter * (2 * unit_float(bits) - 1))));
  };
  return {.height = static_cast<int>(shape.height),
          .width = static_cast<int>(shape.width),
          .scaled_height = scaled(shape.height),
          .scaled_width = scaled(shape.width),
          .top = corner(shape.height, crop.height, geometry.word[1]),
          .left = corner(shape.width, crop.width, geometry.word[2]),
          .mirrored = options.flip && (geometry.word[3] & 1) != 0 ? 1 : 0,
          .brightness = factor(color.word[0]),
          .contrast = factor(color.word[1]),
          .saturation = factor(color.word[2])};
}

}  // namespace

FrameBatches::FrameBatches(std::shared_ptr<const FrameSource> source, LoaderOptions options, Tensor levels)
    : source_(std::move(source)), options_(std::move(options)), levels_(std::move(levels)), set_offsets_{0} {
  for (int64_t i = 0; i < source_->size(); ++i) set_offsets_.push_back(set_offsets_.back() + source_->frame_bytes(i));
  const Device device = levels_.device();
  if (set_offsets_.back() <=
      options_.resident_bytes.value_or(std::min(available_bytes(device) / 4, kMostResidentBytes))) {
    resident_ = upload_whole_set(*source_, set_offsets_, device);
  } else {
    stream_.emplace(source_, options_.cache_bytes, device);
  }
}

void FrameBatches::draw_views(Sampler& sampler, int64_t epoch) {
  if (viewed_epoch_ == epoch) return;
  viewed_epoch_.reset();
  views_.clear();
  int64_t streamed = 0;
  for (const int64_t sample : sampler.order(epoch)) {
    views_.push_back(draw_view(source_->shape_of(sample), options_, sampler.augmentation(epoch), sample));
    views_.back().offset = stream_ ? streamed : set_offsets_[sample];
    streamed += source_->frame_bytes(sample);
  }
  device_views_ =
      from_memory(views_.data(), DType::UInt8, {std::ssize(views_), sizeof(FrameView)}, {.device = levels_.device()});
  viewed_epoch_ = epoch;
}

ImageShape FrameBatches::batch_shape(const Sampler::Range& whole_batch) const {
  ImageShape shape{source_->shape().channels, options_.crop.height, options_.crop.width};
  if (shape.height > 0) return shape;
  for (const FrameView& view : std::span(views_).subspan(whole_batch.first, whole_batch.count)) {
    shape.height = std::max<int64_t>(shape.height, view.height);
    shape.width = std::max<int64_t>(shape.width, view.width);
  }
  return shape;
}

std::vector<FrameStream::Samples> FrameBatches::upcoming(Sampler& sampler, int64_t epoch, int64_t index) const {
  return FrameStream::upcoming(
      index, sampler.batches(), sampler.own_part(0).count, options_.shuffle,
      [&](int64_t next) { return sampler.samples(epoch + next / sampler.batches(), next % sampler.batches()); });
}

Batch FrameBatches::batch(Sampler& sampler, int64_t epoch, int64_t index) {
  if (Recorder::active() != nullptr) {
    fail("DataLoader", "a captured step would repeat one batch for ever. Give it the batch as its arguments");
  }
  draw_views(sampler, epoch);
  const auto [first, count] = sampler.own_part(index);
  const auto [channels, height, width] = batch_shape(sampler.whole_batch(index));
  const Tensor frames = stream_ ? stream_->fetch(upcoming(sampler, epoch, index)) : resident_;
  const Tensor images = empty({count, height, width, channels}, {.device = levels_.device()});
  const Tensor labels = empty({count, height, width}, {.dtype = DType::UInt8, .device = levels_.device()});

  Launch<AssembleFrames> assemble("assemble_frames", {.count = labels.numel(),
                                                      .channels = static_cast<int>(channels),
                                                      .height = height,
                                                      .width = width,
                                                      .first_offset = stream_ && count > 0 ? views_[first].offset : 0});
  assemble.read(assemble->views, device_views_.slice(0, first, first + count));
  assemble.read(assemble->frames, frames);
  assemble.read(assemble->levels, levels_);
  assemble.write(assemble->images, images);
  assemble.write(assemble->labels, labels);
  assemble.run();
  return {images.permute({0, 3, 1, 2}), labels};
}

}  // namespace halftone::detail
