#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/data/loader.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/device/memory.h"
#include "core/io/state.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "data/augment/assemble_batch.h"
#include "data/loading/device_images.h"
#include "data/loading/frame_batches.h"
#include "data/loading/tensor_batches.h"

namespace halftone {

using detail::AssembleBatch;
using detail::fail;
using detail::ImageSource;

namespace {

void check_options(const Dataset& dataset, const LoaderOptions& options) {
  if (dataset.size() == 0) fail("DataLoader", "the data set has no images");
  if (dataset.has_objects()) fail("DataLoader", "the data set has objects, so it needs a SceneLoader");
  if (options.batch_size < 1) fail("DataLoader", "batch_size is {}; it must be at least 1", options.batch_size);
  if (options.drop_last && options.batch_size > dataset.size()) {
    fail("DataLoader", "drop_last leaves no batch: batch_size is {} and the data set has {} images", options.batch_size,
         dataset.size());
  }
  detail::require_range("DataLoader", "shift", options.shift, 0, 1 << 20);
  if (options.reflect && !dataset.has_masks() && options.shift >= std::min(dataset.height(), dataset.width())) {
    fail("DataLoader", "a shift of {} cannot be filled by reflecting images of {}x{}", options.shift, dataset.height(),
         dataset.width());
  }
  detail::require_range("DataLoader", "jitter", options.jitter, 0, 1);
  if (options.resident_bytes && *options.resident_bytes < 0) {
    fail("DataLoader", "resident_bytes is {}; it must not be negative", *options.resident_bytes);
  }
  detail::check_normalization("DataLoader", options.normalization, dataset.channels());
}

void check_mask_options(const Dataset& dataset, const LoaderOptions& options) {
  constexpr std::int64_t kMaxCrop = 16'384;
  constexpr double kMaxScale = 16;
  const auto& [height, width, min_scale, max_scale, color_jitter] = options.crop;
  if (options.cache_bytes && *options.cache_bytes < 0) {
    fail("DataLoader", "cache_bytes is {}; it must not be negative", *options.cache_bytes);
  }
  if (!dataset.has_masks()) {
    if (height != 0 || width != 0 || min_scale != 1 || max_scale != 1 || color_jitter != 0) {
      fail("DataLoader", "crop is for a data set with masks, and this one has a label for each image");
    }
    return;
  }
  if (options.shift != 0) fail("DataLoader", "shift is not for a data set with masks; use crop");
  if (options.alternate_flips || options.reflect || options.jitter != 0)
    fail("DataLoader", "alternate_flips, reflect and jitter are not for a data set with masks");
  if (std::min(height, width) < 0 || std::max(height, width) > kMaxCrop || (height == 0) != (width == 0)) {
    fail("DataLoader", "the crop is {}x{}; both sides must be 1 to {}, or both 0", height, width, kMaxCrop);
  }
  if (!(min_scale > 0 && min_scale <= max_scale && max_scale <= kMaxScale)) {
    fail("DataLoader", "the scale is {} to {}; it must be a range above 0 and up to {}", min_scale, max_scale,
         kMaxScale);
  }
  detail::require_range("DataLoader", "color_jitter", color_jitter, 0, 1);
}

}  // namespace

struct DataLoader::State {
  State(const Dataset& dataset, const LoaderOptions& given)
      : source(ImageSource::of(dataset)),
        options(given),
        sampler(dataset.size(), given),
        device(given.device ? *given.device : default_device()),
        levels(detail::normalized_levels(given.normalization, dataset.channels(), device)) {
    if (const auto own = detail::TensorSource::of(dataset)) {
      tensors.emplace(own, options, device);
      return;
    }
    if (dataset.has_masks()) {
      frames.emplace(detail::FrameSource::of(dataset), options, levels);
      return;
    }
    set_labels = tensor(dataset.labels(), {.device = device});
    const std::int64_t room = options.resident_bytes ? *options.resident_bytes : detail::available_bytes(device) / 4;
    if (dataset.size() * source->shape().bytes() <= room) resident_pixels = upload_whole_set(*source, device);
  }

  detail::Claim claim() const { return {"DataLoader", this, detail::Access::Write, "this loader"}; }
  Tensor device_samples(std::int64_t epoch, std::int64_t index);
  /// The epoch is `known_epoch`, unless `epoch` is defined.
  Batch assemble(const Tensor& samples, const Tensor& pixels, std::int64_t known_epoch, const Tensor& epoch) const;
  Batch labelled_images(std::int64_t epoch, std::int64_t index);
  void check_position(std::int64_t epoch, std::int64_t index) const;
  void require_resident_labels() const;

  std::shared_ptr<const ImageSource> source;
  LoaderOptions options;
  detail::Sampler sampler;
  Device device;
  Tensor levels;
  // A set with masks and a set of tensors each have one of these, and need none of what follows them.
  std::optional<detail::FrameBatches> frames;
  std::optional<detail::TensorBatches> tensors;

  Tensor set_labels;
  Tensor resident_pixels;  ///< Undefined if the set is decoded batch by batch.
  std::optional<std::int64_t> ordered_epoch;
  Tensor device_order;
};

Tensor DataLoader::State::device_samples(std::int64_t epoch, std::int64_t index) {
  if (!ordered_epoch || (*ordered_epoch != epoch && options.shuffle)) {
    device_order = tensor(sampler.order(epoch), {.device = device});
    ordered_epoch = epoch;
  }
  const auto [first, count] = sampler.own_part(index);
  return device_order.slice(0, first, first + count);
}

Batch DataLoader::State::assemble(const Tensor& samples, const Tensor& pixels, std::int64_t known_epoch,
                                  const Tensor& epoch) const {
  const auto [channels, height, width] = source->shape();
  const std::int64_t count = samples.numel();
  const Tensor images = empty({count, height, width, channels}, {.device = device});
  const Tensor labels = empty({count}, {.dtype = DType::Int64, .device = device});
  detail::Launch<AssembleBatch> launch("assemble_batch", {.count = count * height * width,
                                                          .channels = channels,
                                                          .height = height,
                                                          .width = width,
                                                          .set_size = source->size(),
                                                          .resident = resident_pixels.defined(),
                                                          .flip = options.flip,
                                                          .alternate_flips = options.alternate_flips,
                                                          .shift = options.shift,
                                                          .reflect = options.reflect,
                                                          .jitter = static_cast<float>(options.jitter),
                                                          .first_epoch = sampler.augmentation(0),
                                                          .known_epoch = known_epoch});
  launch.report(launch->no_such_sample, "DataLoader: there is no sample {0} among {1}");
  launch.read(launch->samples, samples);
  launch.read(launch->epoch, epoch);
  launch.read(launch->set_labels, set_labels);
  launch.read(launch->pixels, pixels);
  launch.read(launch->levels, levels);
  launch.write(launch->images, images);
  launch.write(launch->labels, labels);
  launch.run();
  return {images.permute({0, 3, 1, 2}), labels};
}

Batch DataLoader::State::labelled_images(std::int64_t epoch, std::int64_t index) {
  const Tensor pixels =
      resident_pixels.defined() ? resident_pixels : upload(*source, sampler.samples(epoch, index), device);
  return assemble(device_samples(epoch, index), pixels, epoch, {});
}

void DataLoader::State::check_position(std::int64_t epoch, std::int64_t index) const {
  if (epoch < 0) fail("DataLoader", "epoch {} is negative", epoch);
  if (index < 0 || index >= sampler.batches())
    fail("DataLoader", "there is no batch {}: an epoch has {}", index, sampler.batches());
}

void DataLoader::State::require_resident_labels() const {
  if (frames) fail("DataLoader", "samples() and assemble() are not for a data set with masks; use batch()");
  if (tensors) fail("DataLoader", "samples() and assemble() are for 8-bit images with labels; use batch()");
  if (resident_pixels.defined()) return;
  fail("DataLoader", "samples() and assemble() need the set's {} bytes on the device; raise resident_bytes",
       source->size() * source->shape().bytes());
}

DataLoader::DataLoader(const Dataset& dataset, const LoaderOptions& options) {
  check_options(dataset, options);
  check_mask_options(dataset, options);
  state_ = std::make_shared<State>(dataset, options);
}

std::int64_t DataLoader::size() const { return state_->sampler.batches(); }

Batch DataLoader::batch(std::int64_t epoch, std::int64_t index) {
  const std::vector<Tensor> all = tensors(epoch, index);
  return {all[0], all[1]};
}

std::vector<Tensor> DataLoader::tensors(std::int64_t epoch, std::int64_t index) {
  const detail::Claim claim = state_->claim();
  State& state = *state_;
  state.check_position(epoch, index);
  std::vector<Tensor> made;
  if (state.tensors) {
    made = state.tensors->is_resident() ? state.tensors->gathered(state.device_samples(epoch, index))
                                        : state.tensors->streamed(state.sampler, epoch, index);
  } else {
    const auto [images, labels] =
        state.frames ? state.frames->batch(state.sampler, epoch, index) : state.labelled_images(epoch, index);
    made = {images, labels};
  }
  position_ = epoch * size() + index + 1;
  return made;
}

Tensor DataLoader::samples(std::int64_t epoch, std::int64_t index) {
  const detail::Claim claim = state_->claim();
  state_->check_position(epoch, index);
  state_->require_resident_labels();
  position_ = epoch * size() + index + 1;
  // A copy, so that writing to it cannot change the epoch's order.
  return state_->device_samples(epoch, index).clone();
}

Batch DataLoader::assemble(const Tensor& samples, const Tensor& epoch) const {
  constexpr std::string_view kName = "DataLoader::assemble";
  state_->require_resident_labels();
  detail::require_defined(kName, "samples", samples);
  detail::require_defined(kName, "epoch", epoch);
  if (samples.dim() != 1 || samples.dtype() != DType::Int64 || epoch.numel() != 1 || epoch.dtype() != DType::Int64) {
    fail(kName, "the samples {} and the epoch {} must be an int64 list and an int64 scalar", detail::text_of(samples),
         detail::text_of(epoch));
  }
  detail::require_same_device(kName, {state_->levels, samples, epoch});
  return state_->assemble(samples.contiguous(), state_->resident_pixels, 0, epoch);
}

DataLoader::Iterator DataLoader::begin() {
  const detail::Claim claim = state_->claim();
  return {*this, next_epoch_++, std::exchange(first_index_, 0)};
}

StateDict DataLoader::state_dict() const {
  const detail::Claim claim = state_->claim();
  return {{"batches", detail::integer_entry(position_)}, {"batches_per_epoch", detail::integer_entry(size())}};
}

void DataLoader::load_state_dict(const StateDict& state) {
  constexpr std::string_view kName = "DataLoader::load_state_dict";
  if (const std::int64_t saved = detail::read_count(kName, state, "batches_per_epoch"); saved != size()) {
    fail(kName, "the state is of epochs of {} batches, and this loader's have {}", saved, size());
  }
  const detail::Claim claim = state_->claim();
  position_ = detail::read_count(kName, state, "batches");
  next_epoch_ = position_ / size();
  first_index_ = position_ % size();
}

}  // namespace halftone
