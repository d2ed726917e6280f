// The implementation of a Dataset with masks. A frame is a decoded sample as one block of bytes, ready for upload.
// These hold an image's bytes, followed by its mask's.
#pragma once

#include "data/sources/image_source.h"

namespace halftone::detail {

/// The images have the same number of channels, but their sizes may differ.
class FrameSource final : public ImageSource {
 public:
  /// `read_mask` writes a class or kIgnoredLabel for each pixel. Several threads may call the readers at once.
  FrameSource(std::vector<ImageShape> shapes, std::vector<std::string> names, DatasetSource::Reader read_pixels,
              DatasetSource::Reader read_mask)
      : ImageSource(std::ssize(shapes), common_shape(shapes), std::move(names), std::move(read_pixels)),
        shapes_(std::move(shapes)),
        read_mask_(std::move(read_mask)) {}

  /// Null if the set has no masks.
  static std::shared_ptr<const FrameSource> of(const Dataset& dataset) {
    return std::dynamic_pointer_cast<const FrameSource>(ImageSource::of(dataset));
  }

  const ImageShape& shape_of(std::int64_t index) const override { return shapes_[index]; }
  std::int64_t frame_bytes(std::int64_t index) const { return shapes_[index].bytes() + shapes_[index].pixels(); }

  void read_frame(std::int64_t index, std::uint8_t* frame) const {
    read(index, frame);
    read_mask(index, std::span(frame + shapes_[index].bytes(), shapes_[index].pixels()));
  }
  void read_mask(std::int64_t index, std::span<std::uint8_t> labels) const { read_mask_(index, labels); }

 private:
  std::vector<ImageShape> shapes_;
  DatasetSource::Reader read_mask_;
};

}  // namespace halftone::detail
