// What stands behind a Dataset with masks. A frame is an image's bytes, followed by its mask's.
#pragma once

#include "data/sources/frames.h"
#include "data/sources/image_source.h"

namespace halftone::detail {

/// The images have the same channels, and any sizes.
class FrameSource : public ImageSource, public Frames {
 public:
  FrameSource(std::vector<ImageShape> shapes, std::vector<std::string> class_names);

  /// Null if the set has no masks.
  static std::shared_ptr<const FrameSource> of(const Dataset& dataset);

  const ImageShape& shape_of(std::int64_t index) const final { return shapes_[index]; }
  std::int64_t frame_count() const final { return size(); }
  std::int64_t frame_bytes(std::int64_t index) const final { return shapes_[index].bytes() + shapes_[index].pixels(); }

  /// Writes a class or kIgnoredLabel for each pixel.
  virtual void read_mask(std::int64_t index, std::uint8_t* labels) const = 0;
  void read_frame(std::int64_t index, std::uint8_t* frame) const final;

 private:
  std::vector<ImageShape> shapes_;
};

/// `pixels` are N, H, W, C, and `masks` N, H, W.
std::shared_ptr<const ImageSource> frames_in_memory(const ImageShape& shape, std::vector<std::uint8_t> pixels,
                                                    std::vector<std::uint8_t> masks,
                                                    std::vector<std::string> class_names);

}  // namespace halftone::detail
