#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/data/loader.h>

#include "core/base/check.h"
#include "core/io/state.h"
#include "core/tensor/tensor_impl.h"
#include "data/augment/draws.h"
#include "data/loading/device_images.h"
#include "data/loading/frame_batches.h"
#include "data/loading/image_batches.h"
#include "data/loading/loader_options.h"
#include "data/loading/tensor_batches.h"

namespace halftone {

using detail::fail;
using detail::ImageSource;

struct DataLoader::State {
  State(const Dataset& dataset, const LoaderOptions& given)
      : source(ImageSource::of(dataset)),
        options(given),
        sampler(dataset.size(), given),
        device(given.device ? *given.device : default_device()),
        levels(detail::normalized_levels(given.normalization, dataset.channels(), device)) {
    const bool augments = detail::augments(options.augment);
    if (const auto own = detail::TensorSource::of(dataset); own && !augments) {
      tensors.emplace(own, options, device);
    } else if (dataset.has_masks()) {
      frames.emplace(detail::FrameSource::of(dataset), options, levels);
    } else {
      // Without `augment`, a batch has the same bits on every device and every machine.
      const bool may_use_nvjpeg = augments && source->origin().file && device == Device::CUDA;
      // Training needs the speed, and scoring the pixels that `predict` and other frameworks see.
      const auto chroma = options.shuffle ? detail::Chroma::Repeated : detail::Chroma::Interpolated;
      std::unique_ptr<detail::DeviceJpegDecoder> decoder = may_use_nvjpeg ? detail::open_nvjpeg(chroma) : nullptr;
      if (decoder && options.shuffle) detail::warn_of_few_queues();
      images.emplace(source, options, levels, std::move(decoder));
    }
  }

  detail::Claim claim() const { return {"DataLoader", this, detail::Access::Write, "this loader"}; }
  Tensor device_samples(std::int64_t epoch, std::int64_t index);
  std::vector<Tensor> batch(std::int64_t epoch, std::int64_t index);
  void check_position(std::int64_t epoch, std::int64_t index) const;
  /// Throws unless the set has labels and is on the device.
  const detail::ImageBatches& resident_images() const;

  std::shared_ptr<const ImageSource> source;
  LoaderOptions options;
  detail::Sampler sampler;
  Device device;
  Tensor levels;
  // Exactly one of these is set.
  std::optional<detail::ImageBatches> images;
  std::optional<detail::FrameBatches> frames;
  std::optional<detail::TensorBatches> tensors;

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

std::vector<Tensor> DataLoader::State::batch(std::int64_t epoch, std::int64_t index) {
  if (images) return images->batch(sampler, epoch, index, device_samples(epoch, index));
  if (frames) return frames->batch(sampler, epoch, index);
  if (!tensors) __builtin_unreachable();
  return tensors->is_resident() ? tensors->gathered(device_samples(epoch, index))
                                : tensors->streamed(sampler, epoch, index);
}

void DataLoader::State::check_position(std::int64_t epoch, std::int64_t index) const {
  if (epoch < 0) fail("DataLoader", "epoch {} is negative", epoch);
  if (index < 0 || index >= sampler.batches())
    fail("DataLoader", "there is no batch {}: an epoch has {}", index, sampler.batches());
}

const detail::ImageBatches& DataLoader::State::resident_images() const {
  if (frames) fail("DataLoader", "samples() and assemble() are not for a data set with masks; use batch()");
  if (!images) fail("DataLoader", "samples() and assemble() are for 8-bit images with labels; use batch()");
  if (images->is_resident()) return *images;
  if (detail::augments(options.augment) || source->origin().varies)
    fail("DataLoader", "samples() and assemble() take no augment, and no set that varies; use batch()");
  fail("DataLoader", "samples() and assemble() need the set's {} bytes on the device; raise resident_bytes",
       source->size() * source->shape().bytes());
}

DataLoader::DataLoader(const Dataset& dataset, const LoaderOptions& options) {
  detail::check_loader_options(dataset, options);
  state_ = std::make_shared<State>(dataset, options);
}

std::int64_t DataLoader::size() const { return state_->sampler.batches(); }

Batch DataLoader::batch(std::int64_t epoch, std::int64_t index) {
  const std::vector<Tensor> all = tensors(epoch, index);
  return {all[0], all[1]};
}

std::vector<Tensor> DataLoader::tensors(std::int64_t epoch, std::int64_t index) {
  const detail::Claim claim = state_->claim();
  state_->check_position(epoch, index);
  std::vector<Tensor> made = state_->batch(epoch, index);
  position_ = epoch * size() + index + 1;
  return made;
}

Tensor DataLoader::samples(std::int64_t epoch, std::int64_t index) {
  const detail::Claim claim = state_->claim();
  state_->check_position(epoch, index);
  state_->resident_images();
  position_ = epoch * size() + index + 1;
  // A copy, so that writing to it cannot change the epoch's order.
  return state_->device_samples(epoch, index).clone();
}

Batch DataLoader::assemble(const Tensor& samples, const Tensor& epoch) const {
  constexpr std::string_view kName = "DataLoader::assemble";
  const detail::ImageBatches& images = state_->resident_images();
  detail::require_defined(kName, "samples", samples);
  detail::require_defined(kName, "epoch", epoch);
  if (samples.dim() != 1 || samples.dtype() != DType::Int64 || epoch.numel() != 1 || epoch.dtype() != DType::Int64) {
    fail(kName, "the samples {} and the epoch {} must be an int64 list and an int64 scalar", detail::text_of(samples),
         detail::text_of(epoch));
  }
  detail::require_same_device(kName, {state_->levels, samples, epoch});
  return images.assemble(samples.contiguous(), epoch);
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
