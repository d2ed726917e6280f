// Decoding JPEGs straight into the device's memory, with nvJPEG on a card's JPEG hardware.
#pragma once

#include <memory>
#include <span>

#include "core/base/portable.h"
#include "data/codecs/image.h"

namespace halftone::detail {

/// A file for which JpegFile::is_baseline() holds, and the place for its pixels.
struct EncodedImage {
  std::string path;
  std::vector<std::uint8_t> bytes;
  ImageShape shape;    ///< As stored, but always with three channels.
  int sampling = 0;    ///< JpegFile::sampling().
  int64_t offset = 0;  ///< Of its first pixel.
};

/// Only one thread at a time may use it.
class DeviceJpegDecoder {
 public:
  virtual ~DeviceJpegDecoder() = default;

  /// Waits for the stream, and queues the decoding. The `images` must last until the stream has passed it. Those that
  /// the decoder refuses are decoded by libjpeg, which throws if it cannot either.
  void decode(std::span<const EncodedImage> images, std::uint8_t* pixels, GpuStream stream);

 private:
  /// False if it refuses any of them, which leaves the pixels of all undefined.
  virtual bool try_decode(std::span<const EncodedImage> images, std::uint8_t* pixels, GpuStream stream) = 0;
};

/// How subsampled colour is brought to the image's size.
enum class Chroma : std::uint8_t {
  Repeated,      ///< At the hardware's full rate.
  Interpolated,  ///< As libjpeg does it, at about half of that rate or less.
};

/// Null if the library or the hardware is missing.
std::unique_ptr<DeviceJpegDecoder> open_nvjpeg(Chroma chroma);
/// Call it before the first use of CUDA, in a process that will decode beside its steps. Streams that share one of the
/// card's 8 queues wait for each other's work, and nvJPEG has 14. More queues slow every process's start.
void ask_for_more_queues();
/// Tells a program that has not done so what that costs.
void warn_of_few_queues();
/// For `doctor`: which decoder a loader on the GPU would use, and if that is not nvJPEG, why.
std::string describe_jpeg_decoder();

}  // namespace halftone::detail
