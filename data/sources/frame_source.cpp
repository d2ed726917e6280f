#include "data/sources/frame_source.h"

#include <algorithm>

namespace halftone::detail {
namespace {

class MemoryFrames final : public FrameSource {
 public:
  MemoryFrames(const ImageShape& each, std::vector<std::uint8_t> pixels, std::vector<std::uint8_t> masks,
               std::vector<std::string> names)
      : FrameSource(std::vector(masks.size() / each.pixels(), each), std::move(names)),
        pixels_(std::move(pixels)),
        masks_(std::move(masks)) {}

  void read(std::int64_t index, std::uint8_t* pixels) const override {
    std::copy_n(pixels_.data() + index * shape().bytes(), shape().bytes(), pixels);
  }
  void read_mask(std::int64_t index, std::uint8_t* labels) const override {
    std::copy_n(masks_.data() + index * shape().pixels(), shape().pixels(), labels);
  }

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> masks_;
};

}  // namespace

FrameSource::FrameSource(std::vector<ImageShape> shapes, std::vector<std::string> class_names)
    : ImageSource(std::ssize(shapes), common_shape(shapes), std::move(class_names)), shapes_(std::move(shapes)) {}

std::shared_ptr<const FrameSource> FrameSource::of(const Dataset& dataset) {
  return std::dynamic_pointer_cast<const FrameSource>(ImageSource::of(dataset));
}

void FrameSource::read_frame(std::int64_t index, std::uint8_t* frame) const {
  read(index, frame);
  read_mask(index, frame + shapes_[index].bytes());
}

std::shared_ptr<const ImageSource> frames_in_memory(const ImageShape& shape, std::vector<std::uint8_t> pixels,
                                                    std::vector<std::uint8_t> masks,
                                                    std::vector<std::string> class_names) {
  return std::make_shared<MemoryFrames>(shape, std::move(pixels), std::move(masks), std::move(class_names));
}

}  // namespace halftone::detail
