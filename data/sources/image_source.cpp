#include "data/sources/image_source.h"

#include <algorithm>

#include "core/base/parallel.h"

namespace halftone::detail {

Dataset ImageSource::to_dataset(std::shared_ptr<const ImageSource> source) {
  Dataset dataset;
  dataset.source_ = std::move(source);
  return dataset;
}

std::vector<std::uint8_t> ImageSource::read_all(std::span<const std::int64_t> indices) const {
  const std::int64_t count = std::ssize(indices);
  std::vector<std::uint8_t> pixels(count * shape_.bytes());
  parallel_for(count, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) read(indices[i], pixels.data() + i * shape_.bytes());
  });
  return pixels;
}

DatasetSource::Reader block_reader(std::vector<std::uint8_t> bytes) {
  return [blocks = std::move(bytes)](std::int64_t index, std::span<std::uint8_t> target) {
    std::copy_n(blocks.data() + index * target.size(), target.size(), target.data());
  };
}

std::shared_ptr<const ImageSource> in_memory(DecodedImages images, std::vector<std::string> class_names) {
  return std::make_shared<ImageSource>(block_reader(std::move(images.pixels)), images.shape, std::move(images.labels),
                                       std::move(class_names));
}

void require_labels(const std::vector<std::int64_t>& labels, std::int64_t classes, bool with_masks) {
  require_range("Dataset", "classes", classes, 1, 1 << 24);
  if (with_masks && classes > kIgnoredLabel)
    fail("Dataset", "classes is {}; masks can have at most {}", classes, kIgnoredLabel);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0 || labels[i] >= classes)
      fail("Dataset", "image {} has label {}, outside [0, {})", i, labels[i], classes);
  }
}

void require_mask_label(std::int64_t mask, std::int64_t label, std::int64_t classes) {
  if (label != kIgnoredLabel && (label < 0 || label >= classes))
    fail("Dataset", "mask {} has label {}, which is outside [0, {}) and not {}", mask, label, classes, kIgnoredLabel);
}

std::vector<std::string> numbered_classes(std::int64_t count) {
  std::vector<std::string> names(count);
  for (std::int64_t label = 0; label < count; ++label) names[label] = std::to_string(label);
  return names;
}

}  // namespace halftone::detail
