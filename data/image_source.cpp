#include "data/image_source.h"

#include <algorithm>

#include "core/parallel.h"

namespace halftone::detail {
namespace {

class MemorySource final : public ImageSource {
 public:
  MemorySource(DecodedImages images, std::vector<std::string> names)
      : ImageSource(images.shape, std::move(images.labels), std::move(names)), pixels_(std::move(images.pixels)) {}

  void read(std::int64_t index, std::uint8_t* pixels) const override {
    std::copy_n(pixels_.data() + index * shape().bytes(), shape().bytes(), pixels);
  }

 private:
  std::vector<std::uint8_t> pixels_;
};

}  // namespace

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

std::shared_ptr<const ImageSource> in_memory(DecodedImages images, std::vector<std::string> class_names) {
  return std::make_shared<MemorySource>(std::move(images), std::move(class_names));
}

std::vector<std::string> numbered_classes(std::int64_t count) {
  std::vector<std::string> names(count);
  for (std::int64_t label = 0; label < count; ++label) names[label] = std::to_string(label);
  return names;
}

}  // namespace halftone::detail
