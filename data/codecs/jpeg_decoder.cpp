#include <array>
#include <csetjmp>
#include <cstdio>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"

// libjpeg's headers need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace halftone::detail {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
/// Each scan of a progressive file is a pass over the whole image, and may take only a few bytes to ask for.
constexpr int kMaxScans = 500;

class JpegDecoder {
 public:
  JpegDecoder(const std::string& path, std::FILE* file) : path_(path), file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  /// The shape as stored, before any orientation.
  ImageShape read_header() {
    guarded([this] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_stdio_src(&jpeg_, file_);
      jpeg_save_markers(&jpeg_, kExifMarker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    if (jpeg_.out_color_space == JCS_UNKNOWN) {
      fail(path_, "has {} components, so it is not grey, colour or CMYK", jpeg_.num_components);
    }
    return {jpeg_.out_color_space == JCS_GRAYSCALE ? 1 : 3, jpeg_.image_height, jpeg_.image_width};
  }

  /// Call it before read_pixels, which frees the markers.
  Orientation orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      if (const auto found = exif_orientation({marker->data, marker->data_length})) return *found;
    }
    return {};
  }

  void read_pixels(Image& image) {
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    std::vector<std::uint8_t> inks(is_cmyk ? 4 * image.shape.width : 0);
    guarded([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        std::uint8_t* row = &image.pixels[jpeg_.output_scanline * image.shape.width * image.shape.channels];
        JSAMPROW target = is_cmyk ? inks.data() : row;
        jpeg_read_scanlines(&jpeg_, &target, 1);
        if (is_cmyk) inks_to_rgb(inks, row);
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

 private:
  /// libjpeg reports errors by longjmp, so `calls` must create nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_)) {
      if (errors_.msg_code == JWRN_JPEG_EOF) fail(path_, "the JPEG is cut short at byte {}", std::ftell(file_));
      if (jpeg_.input_scan_number > kMaxScans) fail(path_, "has more than the limit of {} scans", kMaxScans);
      std::array<char, JMSG_LENGTH_MAX> message{};
      errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
      fail(path_, "bad JPEG before byte {}: {}", std::ftell(file_), message.data());
    }
    calls();
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    std::longjmp(static_cast<JpegDecoder*>(jpeg->client_data)->escape_, 1);
  }

  /// libjpeg only warns of missing or damaged data, and paints it grey. The warnings let through here are quirks of
  /// cameras and encoders that leave the pixels whole.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                          code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    if (static_cast<JpegDecoder*>(jpeg->client_data)->jpeg_.input_scan_number > kMaxScans) on_error(jpeg);
  }

  /// Files with Adobe's marker, which is nearly all, store each ink inverted: 255 is bare paper.
  void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) const {
    const auto paper = [this](int stored) { return jpeg_.saw_Adobe_marker ? stored : 255 - stored; };
    for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
      const int black = paper(inks[pixel + 3]);
      for (int c = 0; c < 3; ++c) *rgb++ = static_cast<std::uint8_t>((paper(inks[pixel + c]) * black + 127) / 255);
    }
  }

  const std::string& path_;
  std::FILE* file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

Image read_jpeg(const std::string& path, std::FILE* file, Reading reading) {
  JpegDecoder decoder(path, file);
  Image image{decoder.read_header(), {}};
  check_image_size(path, image.shape);
  const Orientation orientation = decoder.orientation();
  if (reading == Reading::Header) return {orientation.upright(image.shape), {}};
  image.pixels.resize(image.shape.bytes());
  decoder.read_pixels(image);
  return orientation.upright(std::move(image));
}

}  // namespace halftone::detail
