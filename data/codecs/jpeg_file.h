// A JPEG in memory, for a loader that needs only part of it, or leaves its decoding to the GPU.
#pragma once

#include <memory>

#include "data/codecs/orientation.h"

namespace halftone::detail {

class JpegDecoder;

/// A rectangle of pixels.
struct PixelWindow {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// Shapes and windows are those of the image as it is stored, before its orientation is applied.
class JpegFile {
 public:
  static bool starts_like_one(std::span<const std::uint8_t> bytes) {
    return bytes.size() >= 2 && bytes[0] == 0xFF && bytes[1] == 0xD8;
  }

  /// Reads the header. `path` is for messages. Both must outlive this.
  JpegFile(const std::string& path, std::span<const std::uint8_t> bytes);
  ~JpegFile();
  JpegFile(const JpegFile&) = delete;
  JpegFile& operator=(const JpegFile&) = delete;

  const ImageShape& shape() const { return shape_; }
  const Orientation& orientation() const { return orientation_; }
  /// Whether it is what decoders in hardware take: one baseline scan with its end marker, in grey or in YCbCr that is
  /// subsampled by at most two.
  bool is_baseline() const;
  /// The same for files whose channels are subsampled alike, if they are baseline.
  int sampling() const;

  /// Call one of these, once. The window is of the image made smaller by `reduction`, which is 1, 2, 4 or 8.
  void decode(const PixelWindow& window, int reduction, std::uint8_t* pixels);
  Image decode();

 private:
  std::unique_ptr<JpegDecoder> decoder_;
  ImageShape shape_;
  Orientation orientation_;
  bool has_end_marker_ = false;
};

}  // namespace halftone::detail
