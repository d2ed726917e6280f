#include <halftone/data/dataset.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <set>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "core/ops/copy.h"
#include "data/codecs/image_file.h"
#include "data/sources/frame_source.h"
#include "data/sources/scene.h"
#include "data/sources/tensor_source.h"
#include "data/sources/view.h"

namespace halftone {

using detail::fail;

namespace {

constexpr std::int64_t kMeasuredImages = 10'000;

/// How often each byte occurs. Counts add exactly, so the statistics do not depend on the number of threads.
using Histogram = std::array<std::int64_t, 256>;

std::vector<Histogram> channel_histograms(const detail::ImageSource& source) {
  const std::int64_t channels = source.shape().channels;
  const std::int64_t images = std::min(source.size(), kMeasuredImages);
  std::vector<Histogram> total(channels);
  std::mutex total_mutex;
  detail::parallel_for(images, 1, [&](std::int64_t begin, std::int64_t end) {
    std::vector<Histogram> part(channels);
    std::vector<std::uint8_t> pixels;
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t index = i * source.size() / images;
      pixels.resize(source.shape_of(index).bytes());
      source.read(index, pixels.data());
      for (std::size_t pixel = 0; pixel < pixels.size(); pixel += channels) {
        for (std::int64_t c = 0; c < channels; ++c) ++part[c][pixels[pixel + c]];
      }
    }
    const std::scoped_lock lock(total_mutex);
    for (std::int64_t c = 0; c < channels; ++c) {
      for (int value = 0; value < 256; ++value) total[c][value] += part[c][value];
    }
  });
  return total;
}

std::vector<std::uint8_t> channels_last_bytes(const Tensor& images) {
  std::vector<std::uint8_t> bytes(images.numel());
  detail::read_to_host(images.permute({0, 2, 3, 1}).contiguous(), DType::UInt8, bytes.data());
  return bytes;
}

std::vector<std::uint8_t> mask_bytes(const Tensor& masks, const detail::ImageShape& shape, std::int64_t classes) {
  if (masks.size(1) != shape.height || masks.size(2) != shape.width) {
    fail("Dataset", "the images are {}x{}, but the masks are {}x{}", shape.height, shape.width, masks.size(1),
         masks.size(2));
  }
  detail::require_labels({}, classes, true);
  std::vector<std::uint8_t> bytes;
  bytes.reserve(masks.numel());
  // Mask by mask, because to_vector passes through eight bytes an element.
  for (std::int64_t i = 0; i < masks.size(0); ++i) {
    for (const std::int64_t label : masks.select(0, i).to_vector<std::int64_t>()) {
      detail::require_mask_label(i, label, classes);
      bytes.push_back(static_cast<std::uint8_t>(label));
    }
  }
  return bytes;
}

}  // namespace

Dataset::Dataset() : source_(detail::in_memory({}, {})) {}

Dataset::Dataset(const Tensor& images, const Tensor& labels, std::int64_t classes) {
  if (!images.defined() || !labels.defined()) fail("Dataset", "the images or the labels are an undefined tensor");
  if (images.dim() < 2) fail("Dataset", "the inputs have {} dimension(s), and must be [N, C, ...]", images.dim());
  if (is_floating(labels.dtype()) || (labels.dim() != 1 && labels.dim() != 3)) {
    fail("Dataset", "labels must be integers [N] or [N, H, W], not {} with {} dimensions", name_of(labels.dtype()),
         labels.dim());
  }
  if (labels.size(0) != images.size(0)) fail("Dataset", "{} images but {} labels", images.size(0), labels.size(0));

  if (images.dtype() != DType::UInt8 || images.dim() != 4) {
    detail::require_labels({}, classes, labels.dim() == 3);
    source_ = detail::tensors_in_memory({images, labels}, classes);
    return;
  }

  const detail::ImageShape shape{images.size(1), images.size(2), images.size(3)};
  if (shape.bytes() == 0) fail("Dataset", "images of {} have no pixels", shape.text());
  if (labels.dim() == 3) {
    std::vector<std::uint8_t> masks = mask_bytes(labels, shape, classes);
    source_ = std::make_shared<detail::FrameSource>(
        std::vector(images.size(0), shape), detail::numbered_classes(classes),
        detail::block_reader(channels_last_bytes(images)), detail::block_reader(std::move(masks)));
    return;
  }

  detail::DecodedImages decoded{shape, {}, labels.to_vector<std::int64_t>()};
  detail::require_labels(decoded.labels, classes, false);
  decoded.pixels = channels_last_bytes(images);
  source_ = detail::in_memory(std::move(decoded), detail::numbered_classes(classes));
}

Dataset::Dataset(const Tensor& inputs, const std::vector<Tensor>& targets) {
  std::vector<Tensor> all{inputs};
  all.insert(all.end(), targets.begin(), targets.end());
  source_ = detail::tensors_in_memory(all, 0);
}

Dataset::Dataset(const SampleSource& source) : source_(detail::tensors_from(source)) {}

Dataset Dataset::subset(const std::vector<std::int64_t>& samples) const {
  for (const std::int64_t sample : samples) {
    if (sample < 0 || sample >= size()) fail("Dataset::subset", "there is no sample {} among {}", sample, size());
  }
  return samples.empty() ? Dataset() : detail::view_of(*this, {.samples = samples});
}

Dataset Dataset::with_class_names(const std::vector<std::string>& names) const {
  constexpr std::string_view kName = "Dataset::with_class_names";
  const auto tensors = detail::TensorSource::of(*this);
  const std::int64_t wanted = tensors ? tensors->outputs() : std::ssize(class_names());
  if (std::ssize(names) != wanted) fail(kName, "there are {} names for {} classes", names.size(), wanted);
  for (std::set<std::string> seen; const std::string& name : names) {
    if (!seen.insert(name).second) fail(kName, "'{}' is given twice", name);
  }
  return detail::view_of(*this, {.class_names = names});
}

Dataset::Dataset(const DatasetSource& source) {
  constexpr std::int64_t kLongestSide = 1 << 20;
  const detail::ImageShape shape{source.channels, source.height, source.width};
  const auto [shortest, longest] = std::minmax({shape.channels, shape.height, shape.width});
  if (shortest < 1 || longest > kLongestSide)
    fail("Dataset", "images of {} must have sizes from 1 to {}", shape.text(), kLongestSide);
  detail::check_image_size("Dataset", shape);
  if (source.size < 1) fail("Dataset", "size is {}; it must be positive", source.size);
  if (!source.read_image) fail("Dataset", "read_image is not set");
  const bool with_masks = static_cast<bool>(source.read_mask);
  if (std::ssize(source.labels) != (with_masks ? 0 : source.size)) {
    fail("Dataset", "{} images have {} labels. Give either a label for each, or read_mask", source.size,
         source.labels.size());
  }
  detail::require_labels(source.labels, source.classes, with_masks);
  std::vector<std::string> names = detail::numbered_classes(source.classes);
  const auto read_mask = [source](std::int64_t index, std::span<std::uint8_t> mask) {
    source.read_mask(index, mask);
    for (const std::uint8_t label : mask) detail::require_mask_label(index, label, source.classes);
  };
  const std::shared_ptr<detail::ImageSource> made =
      with_masks ? std::make_shared<detail::FrameSource>(std::vector(source.size, shape), std::move(names),
                                                         source.read_image, read_mask)
                 : std::make_shared<detail::ImageSource>(source.read_image, shape, source.labels, std::move(names));
  made->set_origin({.varies = source.varies});
  source_ = made;
}

std::int64_t Dataset::size() const { return source_->size(); }
std::int64_t Dataset::channels() const { return source_->shape().channels; }
std::int64_t Dataset::height() const { return source_->shape().height; }
std::int64_t Dataset::width() const { return source_->shape().width; }
const std::vector<std::string>& Dataset::class_names() const { return source_->class_names(); }
bool Dataset::has_masks() const {
  const auto tensors = detail::TensorSource::of(*this);
  return tensors ? tensors->layout().targets == detail::Targets::Masks : detail::FrameSource::of(*this) != nullptr;
}
bool Dataset::has_objects() const { return detail::SceneSource::of(*this) != nullptr; }
const std::vector<std::int64_t>& Dataset::labels() const { return source_->labels(); }

Normalization measure_normalization(const Dataset& dataset) {
  if (dataset.size() == 0) fail("measure_normalization", "the data set has no images");
  Normalization normalization;
  for (const Histogram& histogram : channel_histograms(*detail::ImageSource::of(dataset))) {
    double count = 0;
    double sum = 0;
    for (int value = 0; value < 256; ++value) {
      count += static_cast<double>(histogram[value]);
      sum += static_cast<double>(histogram[value] * value);
    }
    const double mean = sum / count;
    double squares = 0;
    for (int value = 0; value < 256; ++value) {
      squares += static_cast<double>(histogram[value]) * (value - mean) * (value - mean);
    }
    normalization.mean.push_back(mean / 255);
    // A constant channel cannot be scaled to unit variance; it is only centred.
    normalization.std.push_back(squares > 0 ? std::sqrt(squares / count) / 255 : 1);
  }
  return normalization;
}

}  // namespace halftone
