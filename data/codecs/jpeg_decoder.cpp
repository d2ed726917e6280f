#include <array>
#include <csetjmp>
#include <cstdio>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/codecs/jpeg_file.h"
#include "data/files/files.h"

// libjpeg's headers need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace halftone::detail {

class JpegDecoder {
 public:
  /// It reads the `file`, or else the `bytes`. Pixels decode faster from memory, and a header needs little of a file.
  JpegDecoder(const std::string& path, std::FILE* file, std::span<const std::uint8_t> bytes = {})
      : path_(path), file_(file), bytes_(bytes) {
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
      file_ != nullptr ? jpeg_stdio_src(&jpeg_, file_) : jpeg_mem_src(&jpeg_, bytes_.data(), bytes_.size());
      jpeg_save_markers(&jpeg_, kExifMarker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    if (jpeg_.out_color_space == JCS_UNKNOWN) {
      fail(path_, "has {} components, so it is not grey, colour or CMYK", jpeg_.num_components);
    }
    if (has_run_out_) fail_cut_short();
    const ImageShape shape{jpeg_.out_color_space == JCS_GRAYSCALE ? 1 : 3, jpeg_.image_height, jpeg_.image_width};
    check_image_size(path_, shape);
    return shape;
  }

  /// Call it before read_pixels, which frees the markers.
  Orientation orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      if (const auto found = exif_orientation({marker->data, marker->data_length})) return *found;
    }
    return {};
  }

  std::int64_t position() const {
    if (file_ != nullptr) return std::ftell(file_);
    return std::ssize(bytes_) - (has_run_out_ ? 0 : static_cast<std::int64_t>(jpeg_.src->bytes_in_buffer));
  }

  bool is_baseline() const {
    if (jpeg_.progressive_mode || jpeg_.arith_code || jpeg_.comps_in_scan != jpeg_.num_components) return false;
    if (jpeg_.jpeg_color_space != JCS_GRAYSCALE && jpeg_.jpeg_color_space != JCS_YCbCr) return false;
    for (int c = 0; c < jpeg_.num_components; ++c) {
      const jpeg_component_info& component = jpeg_.comp_info[c];
      const int most = c == 0 && jpeg_.num_components == 3 ? 2 : 1;
      if (std::max(component.h_samp_factor, component.v_samp_factor) > most) return false;
    }
    return true;
  }

  int sampling() const {
    const jpeg_component_info& luma = jpeg_.comp_info[0];
    return jpeg_.num_components << 8 | luma.h_samp_factor << 4 | luma.v_samp_factor;
  }

  /// With `to_the_end` it also decodes the rows outside the window, and so finds any damage.
  void read_pixels(const PixelWindow& window, int reduction, bool to_the_end, std::uint8_t* pixels) {
    jpeg_.scale_denom = reduction;
    guarded([this] { jpeg_start_decompress(&jpeg_); });
    const int components = jpeg_.output_components;
    std::vector<std::uint8_t> line(std::size_t{jpeg_.output_width} * components);
    // Chroma is interpolated from its neighbours, which a crop's outermost columns lack.
    constexpr std::int64_t kMargin = 4;
    auto left = static_cast<JDIMENSION>(std::max<std::int64_t>(window.left - kMargin, 0));
    auto width = static_cast<JDIMENSION>(
        std::min<std::int64_t>(window.left + window.width + kMargin, jpeg_.output_width) - left);
    const std::int64_t end = window.top + window.height;
    guarded([&] {
      // It moves `left` back to the start of a block.
      jpeg_crop_scanline(&jpeg_, &left, &width);
      if (!to_the_end) jpeg_skip_scanlines(&jpeg_, window.top);
      while (jpeg_.output_scanline < (to_the_end ? jpeg_.output_height : end)) {
        const std::int64_t y = jpeg_.output_scanline;
        JSAMPROW target = line.data();
        jpeg_read_scanlines(&jpeg_, &target, 1);
        if (y < window.top || y >= end) continue;
        const std::span wanted(&line[(window.left - left) * components], window.width * components);
        std::uint8_t* row = pixels + (y - window.top) * window.width * std::min(components, 3);
        if (components == 4) {
          inks_to_rgb(wanted, row);
        } else {
          std::copy(wanted.begin(), wanted.end(), row);
        }
      }
    });
    if (has_run_out_ && !has_all_scans()) fail_cut_short();
  }

 private:
  static constexpr int kExifMarker = JPEG_APP0 + 1;
  /// Each scan of a progressive file is a pass over the whole image, and may take only a few bytes to ask for.
  static constexpr int kMaxScans = 500;

  [[noreturn]] void fail_cut_short() const { fail(path_, "the JPEG is cut short at byte {}", position()); }

  /// For a file without its end marker. Arithmetic coding gives no sign that data is missing.
  bool has_all_scans() const {
    for (int c = 0; c < jpeg_.num_components; ++c) {
      // A component gets its table with its first scan, and a coefficient's missing bits fall to 0 with its last.
      if (jpeg_.comp_info[c].quant_table == nullptr) return false;
      if (jpeg_.progressive_mode && std::ranges::count(jpeg_.coef_bits[c], 0) != DCTSIZE2) return false;
    }
    return !jpeg_.arith_code;
  }

  /// libjpeg reports errors by longjmp, so `calls` must create nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_)) {
      if (has_run_out_) fail_cut_short();
      if (jpeg_.input_scan_number > kMaxScans) fail(path_, "has more than the limit of {} scans", kMaxScans);
      std::array<char, JMSG_LENGTH_MAX> message{};
      errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
      fail(path_, "bad JPEG before byte {}: {}", position(), message.data());
    }
    calls();
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    std::longjmp(static_cast<JpegDecoder*>(jpeg->client_data)->escape_, 1);
  }

  /// libjpeg only warns of missing or damaged data, and paints it grey. The warnings let through here are quirks of
  /// cameras and encoders that leave the pixels whole. At the file's end it supplies an end marker, and warns again if
  /// a scan needed more.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && code == JWRN_JPEG_EOF) static_cast<JpegDecoder*>(jpeg->client_data)->has_run_out_ = true;
    const bool harmless = code == JWRN_JPEG_EOF || code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    if (static_cast<JpegDecoder*>(jpeg->client_data)->jpeg_.input_scan_number > kMaxScans) on_error(jpeg);
  }

  /// Files with Adobe's marker, which is nearly all, store each ink inverted: 255 is bare paper.
  void inks_to_rgb(std::span<const std::uint8_t> inks, std::uint8_t* rgb) const {
    const auto paper = [this](int stored) { return jpeg_.saw_Adobe_marker ? stored : 255 - stored; };
    for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
      const int black = paper(inks[pixel + 3]);
      for (int c = 0; c < 3; ++c) *rgb++ = static_cast<std::uint8_t>((paper(inks[pixel + c]) * black + 127) / 255);
    }
  }

  const std::string& path_;
  std::FILE* file_;
  std::span<const std::uint8_t> bytes_;
  bool has_run_out_ = false;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

JpegFile::JpegFile(const std::string& path, std::span<const std::uint8_t> bytes)
    : decoder_(std::make_unique<JpegDecoder>(path, nullptr, bytes)),
      shape_(decoder_->read_header()),
      orientation_(decoder_->orientation()) {
  // Coded data never holds these two bytes, but the thumbnail in a header does.
  constexpr std::array<std::uint8_t, 2> kEndMarker{0xFF, 0xD9};
  has_end_marker_ = !std::ranges::find_end(bytes.subspan(decoder_->position()), kEndMarker).empty();
}

JpegFile::~JpegFile() = default;

bool JpegFile::is_baseline() const { return has_end_marker_ && decoder_->is_baseline(); }
int JpegFile::sampling() const { return decoder_->sampling(); }

void JpegFile::decode(const PixelWindow& window, int reduction, std::uint8_t* pixels) {
  // So that a file that is cut short fails in every epoch, and not only where its crop reaches the cut.
  decoder_->read_pixels(window, reduction, !has_end_marker_, pixels);
}

Image JpegFile::decode() {
  Image image{shape_, std::vector<std::uint8_t>(shape_.bytes())};
  decode({0, 0, shape_.height, shape_.width}, 1, image.pixels.data());
  return image;
}

Image read_jpeg(const std::string& path, std::FILE* file, Reading reading) {
  if (reading == Reading::Header) {
    JpegDecoder decoder(path, file);
    const ImageShape stored = decoder.read_header();
    return {decoder.orientation().upright(stored), {}};
  }
  const std::vector<std::uint8_t> bytes = read_bytes(path, kMostImageFileBytes);
  JpegFile jpeg(path, bytes);
  return jpeg.orientation().upright(jpeg.decode());
}

}  // namespace halftone::detail
