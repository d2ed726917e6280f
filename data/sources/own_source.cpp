// A Dataset whose images a user's function reads.
#include <halftone/data/dataset.h>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/sources/frame_source.h"

namespace halftone {
namespace detail {
namespace {

class OwnImages final : public ImageSource {
 public:
  OwnImages(const ImageShape& each, const DatasetSource& source)
      : ImageSource(each, source.labels, numbered_classes(source.classes)), read_image_(source.read_image) {}

  void read(std::int64_t index, std::uint8_t* pixels) const override {
    read_image_(index, std::span(pixels, shape().bytes()));
  }

 private:
  DatasetSource::Reader read_image_;
};

class OwnFrames final : public FrameSource {
 public:
  OwnFrames(const ImageShape& each, const DatasetSource& source)
      : FrameSource(std::vector(source.size, each), numbered_classes(source.classes)), source_(source) {}

  void read(std::int64_t index, std::uint8_t* pixels) const override {
    source_.read_image(index, std::span(pixels, shape().bytes()));
  }
  void read_mask(std::int64_t index, std::uint8_t* labels) const override {
    const std::span mask(labels, shape().pixels());
    source_.read_mask(index, mask);
    for (const std::uint8_t label : mask) require_mask_label(index, label, source_.classes);
  }

 private:
  DatasetSource source_;
};

}  // namespace
}  // namespace detail

Dataset::Dataset(const DatasetSource& source) {
  using detail::fail;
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
  if (with_masks) {
    source_ = std::make_shared<detail::OwnFrames>(shape, source);
  } else {
    source_ = std::make_shared<detail::OwnImages>(shape, source);
  }
}

}  // namespace halftone
