#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/data/loader.h>

#include <algorithm>
#include <numeric>

#include "core/check.h"
#include "core/collective.h"
#include "core/kernel_launch.h"
#include "core/memory.h"
#include "core/state.h"
#include "data/assemble_batch.h"
#include "data/image_source.h"

namespace halftone {

using detail::AssembleBatch;
using detail::fail;
using detail::ImageSource;

namespace {

// An epoch's Philox streams. Those of random ops count up from 0, so under one seed they never meet these.
constexpr std::uint64_t kOrderStreams = std::uint64_t{2} << 62;
constexpr std::uint64_t kAugmentationStreams = std::uint64_t{3} << 62;

constexpr std::int64_t kMaxShift = std::int64_t{1} << 20;
/// A resident set is decoded and uploaded in pieces of this size, so the host never holds all of it.
constexpr std::int64_t kUploadBytes = std::int64_t{1} << 26;

void check_options(const Dataset& dataset, const LoaderOptions& options) {
  if (dataset.size() == 0) fail("DataLoader", "the data set has no images");
  if (options.batch_size < 1) fail("DataLoader", "batch_size is {}; it must be at least 1", options.batch_size);
  if (options.drop_last && options.batch_size > dataset.size()) {
    fail("DataLoader", "drop_last leaves no batch: batch_size is {} and the data set has {} images", options.batch_size,
         dataset.size());
  }
  if (options.shift < 0 || options.shift > kMaxShift) {
    fail("DataLoader", "shift is {}; it must be 0 to {}", options.shift, kMaxShift);
  }
  if (options.resident_bytes && *options.resident_bytes < 0) {
    fail("DataLoader", "resident_bytes is {}; it must not be negative", *options.resident_bytes);
  }
  const auto& [means, deviations] = options.normalization;
  if (means.empty() && deviations.empty()) return;
  if (std::ssize(means) != dataset.channels() || std::ssize(deviations) != dataset.channels()) {
    fail("DataLoader", "the normalization has {} means and {} standard deviations, but the images have {} channels",
         means.size(), deviations.size(), dataset.channels());
  }
  for (std::size_t c = 0; c < means.size(); ++c) {
    if (!std::isfinite(means[c]) || !std::isfinite(deviations[c]) || deviations[c] <= 0) {
      fail("DataLoader", "channel {} has mean {} and std {}; both must be finite, and std above 0", c, means[c],
           deviations[c]);
    }
  }
}

std::vector<float> normalized_levels(const Normalization& normalization, std::int64_t channels) {
  std::vector<float> levels(channels * AssembleBatch::kLevels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double centre = normalization.mean.empty() ? 0 : normalization.mean[c];
    const double deviation = normalization.std.empty() ? 1 : normalization.std[c];
    for (int byte = 0; byte < AssembleBatch::kLevels; ++byte) {
      levels[c * AssembleBatch::kLevels + byte] = static_cast<float>((byte / 255.0 - centre) / deviation);
    }
  }
  return levels;
}

std::vector<std::int64_t> in_order(std::int64_t count) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Fisher-Yates. std::shuffle differs between standard libraries, and a resumed run must see the same order.
std::vector<std::int64_t> shuffled(std::int64_t count, const detail::RandomState& random) {
  std::vector<std::int64_t> order = in_order(count);
  for (std::int64_t last = count - 1; last > 0; --last) {
    const detail::RandomBits bits = random.bits(last);
    const std::uint64_t draw = std::uint64_t{bits.word[0]} << 32 | bits.word[1];
    std::swap(order[last], order[draw % (last + 1)]);
  }
  return order;
}

/// UInt8 [N, H, W, C].
Tensor upload(const ImageSource& source, std::span<const std::int64_t> samples, Device device) {
  const auto [channels, height, width] = source.shape();
  return from_memory(source.read_all(samples).data(), DType::UInt8, {std::ssize(samples), height, width, channels},
                     {.device = device});
}

Tensor upload_whole_set(const ImageSource& source, Device device) {
  const auto [channels, height, width] = source.shape();
  Tensor pixels = empty({source.size(), height, width, channels}, {.dtype = DType::UInt8, .device = device});
  const std::vector<std::int64_t> samples = in_order(source.size());
  const std::int64_t piece = std::max<std::int64_t>(kUploadBytes / source.shape().bytes(), 1);
  for (std::int64_t first = 0; first < source.size(); first += piece) {
    const std::int64_t count = std::min(piece, source.size() - first);
    pixels.slice(0, first, first + count).copy_(upload(source, std::span(samples).subspan(first, count), device));
  }
  return pixels;
}

}  // namespace

struct DataLoader::State {
  std::shared_ptr<const ImageSource> source;
  LoaderOptions options;
  Device device = Device::CPU;
  Tensor levels;
  Tensor labels;
  Tensor resident_pixels;  ///< Undefined if the set is decoded batch by batch.

  std::optional<std::int64_t> ordered_epoch;
  std::vector<std::int64_t> order;
  Tensor device_order;

  void order_for(std::int64_t epoch) {
    if (ordered_epoch && (*ordered_epoch == epoch || !options.shuffle)) return;
    std::vector<std::int64_t> next =
        options.shuffle ? shuffled(source->size(), {options.seed, kOrderStreams + epoch}) : in_order(source->size());
    device_order = tensor(next, {.device = device});
    order = std::move(next);
    ordered_epoch = epoch;
  }
};

DataLoader::DataLoader(const Dataset& dataset, const LoaderOptions& options) : state_(std::make_shared<State>()) {
  check_options(dataset, options);
  State& state = *state_;
  state.source = ImageSource::of(dataset);
  state.options = options;
  state.device = options.device ? *options.device : default_device();
  state.levels = tensor(normalized_levels(options.normalization, dataset.channels()), {.device = state.device});
  state.labels = tensor(dataset.labels(), {.device = state.device});
  const std::int64_t room =
      options.resident_bytes ? *options.resident_bytes : detail::available_bytes(state.device) / 4;
  if (dataset.size() * state.source->shape().bytes() <= room) {
    state.resident_pixels = upload_whole_set(*state.source, state.device);
  }
}

std::int64_t DataLoader::size() const {
  const std::int64_t samples = state_->source->size();
  const LoaderOptions& options = state_->options;
  return samples / options.batch_size + (!options.drop_last && samples % options.batch_size != 0 ? 1 : 0);
}

Batch DataLoader::batch(std::int64_t epoch, std::int64_t index) {
  if (epoch < 0) fail("DataLoader", "epoch {} is negative", epoch);
  if (index < 0 || index >= size()) fail("DataLoader", "there is no batch {}: an epoch has {}", index, size());
  State& state = *state_;
  state.order_for(epoch);
  const auto [channels, height, width] = state.source->shape();
  std::int64_t first = index * state.options.batch_size;
  std::int64_t count = std::min(state.options.batch_size, state.source->size() - first);
  if (state.options.sharded.value_or(state.options.shuffle)) {
    const auto [begin, end] = detail::share_of(count);
    first += begin;
    count = end - begin;
  }

  const bool resident = state.resident_pixels.defined();
  const Tensor pixels = resident ? state.resident_pixels
                                 : upload(*state.source, std::span(state.order).subspan(first, count), state.device);
  const Tensor samples = state.device_order.slice(0, first, first + count);
  const Tensor images = empty({count, height, width, channels}, {.device = state.device});
  const Tensor labels = empty({count}, {.dtype = DType::Int64, .device = state.device});

  detail::Launch<AssembleBatch> assemble("assemble_batch",
                                         {.count = count * height * width,
                                          .channels = channels,
                                          .height = height,
                                          .width = width,
                                          .resident = resident,
                                          .flip = state.options.flip,
                                          .shift = state.options.shift,
                                          .random = {state.options.seed, kAugmentationStreams + epoch}});
  assemble.read(assemble->samples, samples);
  assemble.read(assemble->set_labels, state.labels);
  assemble.read(assemble->pixels, pixels);
  assemble.read(assemble->levels, state.levels);
  assemble.write(assemble->images, images);
  assemble.write(assemble->labels, labels);
  assemble.run();
  position_ = epoch * size() + index + 1;
  return {images.permute({0, 3, 1, 2}), labels};
}

DataLoader::Iterator DataLoader::begin() { return {*this, next_epoch_++, std::exchange(first_index_, 0)}; }

StateDict DataLoader::state_dict() const {
  return {{"batches", detail::integer_entry(position_)}, {"batches_per_epoch", detail::integer_entry(size())}};
}

void DataLoader::load_state_dict(const StateDict& state) {
  constexpr std::string_view kName = "DataLoader::load_state_dict";
  if (const std::int64_t saved = detail::read_count(kName, state, "batches_per_epoch"); saved != size()) {
    fail(kName, "the state is of epochs of {} batches, and this loader's have {}", saved, size());
  }
  position_ = detail::read_count(kName, state, "batches");
  next_epoch_ = position_ / size();
  first_index_ = position_ % size();
}

}  // namespace halftone
