// stb_image unpacks the pixels. It pads a short file with zeros, leaves the rest of a short palette uninitialised and
// misplaces the tables of some header versions, so it is only given files that were checked and rewritten in one form.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#define STBI_NO_SIMD
#define STBI_NO_STDIO
#include <stb/stb_image.h>

#include <array>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/files/files.h"

namespace halftone::detail {
namespace {

class BmpHeader {
 public:
  BmpHeader(const std::string& path, std::FILE* file) {
    const std::size_t got = std::fread(start_.data(), 1, start_.size(), file);
    const std::int64_t version = number(kFileHeaderBytes, 4);
    const bool is_os2 = version == 12;
    if (std::cmp_less(got, kFileHeaderBytes + (is_os2 ? 12 : 40))) fail(path, "the BMP is cut short at byte {}", got);
    if (!is_os2 && (version < 40 || version > 124)) fail(path, "bad BMP: its header claims {} bytes", version);
    first_pixel_ = number(10, 4);
    width_ = is_os2 ? number(18, 2) : static_cast<std::int32_t>(number(18, 4));
    height_ = is_os2 ? number(20, 2) : static_cast<std::int32_t>(number(22, 4));
    bits_ = number(is_os2 ? 24 : 28, 2);
    compression_ = is_os2 ? 0 : number(30, 4);
    if (compression_ != 0 && compression_ != kBitFields)
      fail(path, "is a BMP with compression {}, and only uncompressed ones are read. Save it as a PNG", compression_);
    if (width_ < 1 || height_ == 0 || (bits_ != 1 && bits_ != 4 && bits_ % 8 != 0) || bits_ < 1 || bits_ > 32)
      fail(path, "bad BMP: it claims {}x{} pixels of {} bits", height_, width_, bits_);
    check_image_size(path, shape());
    if (file_bytes(path) < first_pixel_ + pixel_bytes())
      fail(path, "the BMP is cut short at byte {}", file_bytes(path));
    if (first_pixel_ < kFileHeaderBytes + version) fail(path, "bad BMP: its pixels start inside its header");
    if (bits_ > 8) return;

    const std::int64_t entry_bytes = is_os2 ? 3 : 4;
    const std::int64_t room = (first_pixel_ - kFileHeaderBytes - version) / entry_bytes;
    const std::int64_t used = is_os2 || number(46, 4) == 0 ? room : number(46, 4);
    if (room == 0) fail(path, "bad BMP: it has no palette");
    palette_.resize(256);
    for (std::int64_t i = 0; i < std::min({used, room, std::int64_t{1} << bits_}); ++i)
      palette_[i] = number(kFileHeaderBytes + version + i * entry_bytes, 3);
  }

  ImageShape shape() const {
    const auto is_grey = [](std::int64_t colour) { return colour == (colour & 0xFF) * 0x010101; };
    return {!palette_.empty() && std::ranges::all_of(palette_, is_grey) ? 1 : 3, std::abs(height_), width_};
  }
  std::int64_t first_pixel() const { return first_pixel_; }
  /// Each row is padded to four bytes.
  std::int64_t pixel_bytes() const { return (width_ * bits_ + 31) / 32 * 4 * std::abs(height_); }

  /// All that comes before the pixels in a file of version 4 with a full palette.
  std::vector<std::uint8_t> rewritten() const {
    constexpr std::int64_t kVersion4 = 108;
    std::vector<std::uint8_t> bytes{'B', 'M'};
    const auto add = [&](std::initializer_list<std::int64_t> words) {
      for (const std::int64_t word : words) {
        for (int shift = 0; shift < 32; shift += 8) bytes.push_back(static_cast<std::uint8_t>(word >> shift));
      }
    };
    add({0, 0, kFileHeaderBytes + kVersion4 + 4 * std::ssize(palette_)});
    add({kVersion4, width_, height_, bits_ << 16 | 1, compression_, 0, 0, 0, 0, 0});
    // The masks of red, green and blue are at the same place in every version that has them.
    if (compression_ == kBitFields) add({number(54, 4), number(58, 4), number(62, 4)});
    bytes.resize(kFileHeaderBytes + kVersion4);
    for (const std::int64_t colour : palette_) add({colour});
    return bytes;
  }

 private:
  static constexpr std::int64_t kFileHeaderBytes = 14;
  static constexpr std::int64_t kBitFields = 3;

  std::int64_t number(std::int64_t at, int bytes) const {
    std::int64_t value = 0;
    for (int i = bytes - 1; i >= 0; --i) value = value << 8 | start_[at + i];
    return value;
  }

  std::array<std::uint8_t, kFileHeaderBytes + 124 + 4 * 256> start_{};  ///< The longest header and palette.
  std::int64_t first_pixel_ = 0;
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;  ///< Negative if the top row comes first.
  std::int64_t bits_ = 0;
  std::int64_t compression_ = 0;
  std::vector<std::int64_t> palette_;
};

}  // namespace

Image read_bmp(const std::string& path, std::FILE* file, Reading reading) {
  const BmpHeader header(path, file);
  const ImageShape shape = header.shape();
  if (reading == Reading::Header) return {shape, {}};

  std::vector<std::uint8_t> bytes = header.rewritten();
  const std::size_t start = bytes.size();
  bytes.resize(start + header.pixel_bytes());
  if (std::fseek(file, header.first_pixel(), SEEK_SET) != 0 ||
      std::fread(&bytes[start], header.pixel_bytes(), 1, file) != 1)
    fail(path, "reading failed at byte {}", std::ftell(file));
  int unused = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(bytes.data(), static_cast<int>(bytes.size()), &unused, &unused, &unused,
                            static_cast<int>(shape.channels)),
      stbi_image_free);
  if (!pixels) fail(path, "bad BMP: {}", stbi_failure_reason());
  return {shape, {pixels.get(), pixels.get() + shape.bytes()}};
}

}  // namespace halftone::detail
