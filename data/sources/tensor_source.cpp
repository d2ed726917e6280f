#include "data/sources/tensor_source.h"

#include <fmt/ranges.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/base/parallel.h"
#include "core/ops/copy.h"

namespace halftone::detail {
namespace {

using std::int64_t;

/// The first dimension counts as the channels and the last as the width, whatever the input's dimensions.
ImageShape as_image_shape(const Field& input) {
  const int64_t channels = input.shape.empty() ? 1 : input.shape.front();
  const int64_t width = input.shape.size() > 1 ? input.shape.back() : 1;
  return {channels, input.elements() / channels / width, width};
}

/// The shapes and types of `tensors`, without their first `batch_dimensions`.
std::vector<Field> fields_of(const std::vector<Tensor>& tensors, int64_t batch_dimensions) {
  if (tensors.size() < 2) fail("Dataset", "a sample needs an input and at least one target");
  std::vector<Field> fields;
  for (const Tensor& each : tensors) {
    const std::string name = fields.empty() ? "the input" : fmt::format("target {}", fields.size() - 1);
    if (!each.defined()) fail("Dataset", "{} is an undefined tensor", name);
    if (each.dim() < batch_dimensions || each.numel() == 0)
      fail("Dataset", "{} has the shape {}, which holds no samples", name, each.shape());
    fields.push_back({Shape(each.shape().begin() + batch_dimensions, each.shape().end()), each.dtype()});
  }
  return fields;
}

SampleLayout layout_for(std::vector<Field> fields, int64_t classes) {
  if (classes == 0) return {std::move(fields), Targets::Any};
  const Shape& input = fields[0].shape;
  Field& target = fields[1];
  const bool is_mask = input.size() == 3 && target.shape == Shape{input[1], input[2]};
  if (fields.size() > 2 || is_floating(target.dtype) || !(is_mask || target.shape.empty())) {
    fail("Dataset",
         "with classes, an input {} needs one integer label, or one mask of its height and width, and not {}",
         fields[0].text(), fields.size() > 2 ? "several targets" : target.text());
  }
  require_labels({}, classes, is_mask);
  target.dtype = is_mask ? DType::UInt8 : DType::Int64;
  return {std::move(fields), is_mask ? Targets::Masks : Targets::Labels};
}

/// Writes the elements of one field of one sample, or of consecutive samples from `first` on.
void store_field(const Tensor& values, const SampleLayout& layout, std::size_t field, int64_t classes, int64_t first,
                 std::uint8_t* bytes) {
  if (field == 0 || layout.targets != Targets::Masks) {
    const DType dtype = layout.fields[field].dtype;
    // A frame's fields are not aligned.
    std::vector<std::uint8_t> aligned(values.numel() * size_of(dtype));
    read_to_host(values.detach().contiguous(), dtype, aligned.data());
    std::copy(aligned.begin(), aligned.end(), bytes);
    return;
  }
  const int64_t pixels = layout.fields[field].elements();
  for (int64_t done = 0; const int64_t label : values.to_vector<int64_t>()) {
    require_mask_label(first + done / pixels, label, classes);
    bytes[done++] = static_cast<std::uint8_t>(label);
  }
}

/// As first_unexpected(), for one field.
std::string first_outside(const TensorSource& source, std::size_t index, float least, float most) {
  constexpr int64_t kMostFreshSamples = 256;
  const SampleLayout& layout = source.layout();
  if (layout.target_range && layout.target_range->first >= least && layout.target_range->second <= most) return {};
  const Field& field = layout.fields[index];
  int64_t offset = 0;
  for (std::size_t i = 0; i < index; ++i) offset += layout.fields[i].bytes();
  const int64_t stride = source.origin().varies ? (source.size() + kMostFreshSamples - 1) / kMostFreshSamples : 1;
  const int64_t piece = stride * std::max<int64_t>((1 << 20) / field.bytes(), 1);
  std::vector<std::uint8_t> frame(layout.bytes());
  for (int64_t first = 0; first < source.size(); first += piece) {
    std::vector<std::uint8_t> bytes;
    for (int64_t sample = first; sample < std::min(first + piece, source.size()); sample += stride) {
      source.read_frame(sample, frame.data());
      bytes.insert(bytes.end(), frame.begin() + offset, frame.begin() + offset + field.bytes());
    }
    const Shape shape = field.stacked(std::ssize(bytes) / field.bytes());
    const std::vector<float> values =
        from_memory(bytes.data(), field.dtype, shape, {.device = Device::CPU}).to_vector<float>();
    const auto found = std::ranges::find_if_not(values, [&](float value) { return value >= least && value <= most; });
    if (found == values.end()) continue;
    const int64_t sample = first + (found - values.begin()) / field.elements() * stride;
    return fmt::format("sample {} has {} in its {}", source.name_of(sample), *found, index == 0 ? "input" : "target");
  }
  return {};
}

}  // namespace

std::string first_unexpected(const Dataset& dataset, Expected expected) {
  const auto source = TensorSource::of(dataset);
  if (!source) return {};
  const std::vector<Field>& fields = source->layout().fields;
  if (expected == Expected::TargetsFromZeroToOne) return first_outside(*source, 1, 0, 1);
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if ((i == 0) != (expected == Expected::FiniteInputs) || !is_floating(fields[i].dtype)) continue;
    if (std::string found = first_outside(*source, i, -kLargest, kLargest); !found.empty()) return found;
  }
  return {};
}

int64_t Field::elements() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

Shape Field::stacked(int64_t count) const {
  Shape whole{count};
  whole.insert(whole.end(), shape.begin(), shape.end());
  return whole;
}

std::string Field::text() const { return fmt::format("{} {}", halftone::name_of(dtype), shape); }

int64_t SampleLayout::bytes() const {
  int64_t sum = 0;
  for (const Field& field : fields) sum += field.bytes();
  return sum;
}

TensorSource::TensorSource(int64_t size, SampleLayout layout, DatasetSource::Reader reader,
                           std::vector<std::string> names, std::vector<int64_t> labels)
    : ImageSource(size, as_image_shape(layout.fields[0]), std::move(names), {}, std::move(labels)),
      layout_(std::move(layout)),
      reader_(std::move(reader)) {}

int64_t TensorSource::outputs() const {
  if (layout_.targets != Targets::Any) return std::ssize(class_names());
  const Shape& target = layout_.fields[1].shape;
  return target.empty() ? 1 : target.front();
}

void TensorSource::read(int64_t index, std::uint8_t* pixels) const {
  const Field& input = layout_.fields[0];
  if (!input.is_image()) fail("Dataset", "the inputs are {}, and this needs 8-bit images", input.text());
  std::vector<std::uint8_t> planes(layout_.bytes());
  read_frame(index, planes.data());
  interleave(planes.data(), pixels);
}

void TensorSource::interleave(const std::uint8_t* frame, std::uint8_t* pixels) const {
  for (int64_t pixel = 0; pixel < shape().pixels(); ++pixel) {
    for (int64_t c = 0; c < shape().channels; ++c) *pixels++ = frame[c * shape().pixels() + pixel];
  }
}

std::shared_ptr<const TensorSource> tensors_in_memory(const std::vector<Tensor>& tensors, int64_t classes) {
  const SampleLayout layout = layout_for(fields_of(tensors, 1), classes);
  const int64_t size = tensors[0].size(0);
  const auto columns = std::make_shared<std::vector<std::vector<std::uint8_t>>>();
  for (std::size_t field = 0; field < tensors.size(); ++field) {
    if (tensors[field].size(0) != size)
      fail("Dataset", "there are {} inputs, but target {} has the shape {}", size, field - 1, tensors[field].shape());
    const int64_t bytes = layout.fields[field].bytes();
    std::uint8_t* column = columns->emplace_back(size * bytes).data();
    // In pieces, so that the copies on the way stay small.
    const int64_t piece = std::max<int64_t>((1 << 24) / bytes, 1);
    for (int64_t first = 0; first < size; first += piece) {
      store_field(tensors[field].slice(0, first, std::min(first + piece, size)), layout, field, classes, first,
                  column + first * bytes);
    }
  }
  std::vector<int64_t> labels;
  if (layout.targets == Targets::Labels) {
    labels = tensors[1].to_vector<int64_t>();
    require_labels(labels, classes, false);
  }
  const auto read = [columns, size](int64_t index, std::span<std::uint8_t> frame) {
    std::uint8_t* next = frame.data();
    for (const std::vector<std::uint8_t>& column : *columns) {
      const int64_t bytes = std::ssize(column) / size;
      next = std::copy_n(column.data() + index * bytes, bytes, next);
    }
  };
  return std::make_shared<TensorSource>(size, layout, read, numbered_classes(classes), std::move(labels));
}

std::shared_ptr<const TensorSource> tensors_from(const SampleSource& source) {
  if (source.size < 1) fail("Dataset", "size is {}; it must be positive", source.size);
  if (!source.read) fail("Dataset", "read is not set");
  const std::vector<Field> given = fields_of(source.read(0), 0);
  const SampleLayout layout = layout_for(given, source.classes);
  const auto checked = [source, given](int64_t index) {
    std::vector<Tensor> sample = source.read(index);
    const std::vector<Field> own = fields_of(sample, 0);
    if (own.size() != given.size())
      fail("Dataset", "sample {} has {} tensors, but sample 0 has {}", index, own.size(), given.size());
    if (const auto [is, was] = std::mismatch(own.begin(), own.end(), given.begin()); is != own.end())
      fail("Dataset", "sample {} has {} where sample 0 has {}", index, is->text(), was->text());
    return sample;
  };
  std::vector<int64_t> labels(layout.targets == Targets::Labels ? source.size : 0);
  parallel_for(std::ssize(labels), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) labels[i] = checked(i)[1].item<int64_t>();
  });
  if (!labels.empty()) require_labels(labels, source.classes, false);
  const auto read = [checked, layout, classes = source.classes](int64_t index, std::span<std::uint8_t> frame) {
    const std::vector<Tensor> sample = checked(index);
    std::uint8_t* next = frame.data();
    for (std::size_t field = 0; field < sample.size(); ++field) {
      store_field(sample[field], layout, field, classes, index, next);
      next += layout.fields[field].bytes();
    }
  };
  const auto made =
      std::make_shared<TensorSource>(source.size, layout, read, numbered_classes(source.classes), std::move(labels));
  made->set_origin({.varies = true});
  return made;
}

}  // namespace halftone::detail
