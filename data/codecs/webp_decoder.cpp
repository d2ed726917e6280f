#include <webp/demux.h>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"
#include "data/files/files.h"

namespace halftone::detail {
namespace {

Orientation webp_orientation(const WebPDemuxer* chunks) {
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif) == 0) return {};
  const std::span<const std::uint8_t> bytes(exif.chunk.bytes, exif.chunk.size);
  // Some writers keep the signature that the block has in a JPEG.
  const Orientation orientation = exif_orientation(bytes).value_or(tiff_orientation(bytes).value_or(Orientation()));
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

}  // namespace

Image read_webp(const std::string& path, Reading reading) {
  // EXIF comes after the pixels, so even the shape takes the whole file.
  const std::vector<std::uint8_t> bytes = read_bytes(path, kMostImageFileBytes);
  const WebPData data{bytes.data(), bytes.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemuxPartial(&data, &state),
                                                                        WebPDemuxDelete);
  if (state == WEBP_DEMUX_PARSE_ERROR) fail(path, "bad WebP: its chunks are damaged");
  if (state != WEBP_DEMUX_DONE) fail(path, "the WebP is cut short at byte {}", bytes.size());
  const ImageShape shape{3, WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT),
                         WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)};
  check_image_size(path, shape);
  const Orientation orientation = webp_orientation(chunks.get());
  if (reading == Reading::Header) return {orientation.upright(shape), {}};

  // A still picture is an animation of one frame.
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(WebPAnimDecoderNew(&data, nullptr),
                                                                                  WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!frames || WebPAnimDecoderGetNext(frames.get(), &rgba, &milliseconds) == 0)
    fail(path, "bad WebP: its pixels are damaged");
  Image image{shape, std::vector<std::uint8_t>(shape.bytes())};
  for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel)
    std::copy_n(rgba + 4 * pixel, 3, &image.pixels[3 * pixel]);
  return orientation.upright(std::move(image));
}

}  // namespace halftone::detail
