#include <png.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>

#include "core/base/check.h"
#include "core/base/files.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"
#include "data/files/files.h"

namespace halftone::detail {
namespace {

/// Some writers put the eXIf chunk after the pixels. Walking the chunks up to there would read all of the file, so it
/// is looked for near the end, and known by its checksum.
std::optional<Orientation> trailing_png_orientation(const std::string& path, std::FILE* file) {
  constexpr std::int64_t kTailBytes = 68 << 10;  // EXIF itself has at most 64 KiB.
  const std::int64_t size = file_bytes(path);
  std::string tail(std::min(size, kTailBytes), '\0');
  if (pread(fileno(file), tail.data(), tail.size(), size - std::ssize(tail)) != std::ssize(tail)) return std::nullopt;
  const std::size_t type = tail.find("eXIf", 4);
  if (type == std::string::npos) return std::nullopt;
  // A chunk is its length, its type, its data, and a CRC of the type and the data.
  const auto* chunk = reinterpret_cast<const std::uint8_t*>(&tail[type]);
  const std::size_t length = png_get_uint_32(chunk - 4);
  if (type + length + 8 > tail.size()) return std::nullopt;
  const std::uint8_t* checksum = chunk + 4 + length;
  if (crc32(0, chunk, length + 4) != png_get_uint_32(checksum)) return std::nullopt;
  return tiff_orientation({chunk + 4, length});
}

class PngDecoder {
 public:
  PngDecoder(const std::string& path, std::FILE* file)
      : path_(path),
        file_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, ignore_warning)),
        info_(png_create_info_struct(png_)) {
    if (!info_) {
      png_destroy_read_struct(&png_, nullptr, nullptr);
      throw std::bad_alloc();
    }
  }
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  /// The shape as stored, before any orientation.
  ImageShape read_header() {
    guarded([this] {
      png_init_io(png_, file_);
      // Skips every chunk that the pixels do not need, so compressed text and profiles are never inflated.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    return {is_grey() ? 1 : 3, png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
  }

  Orientation orientation() const {
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    const bool comes_first = png_get_eXIf_1(png_, info_, &length, &exif) != 0;
    return (comes_first ? tiff_orientation({exif, length}) : trailing_png_orientation(path_, file_))
        .value_or(Orientation());
  }

  void read_pixels(Image& image) {
    guarded([&] {
      png_set_expand(png_);
      png_set_scale_16(png_);
      if (has_palette() && image.shape.channels == 1) png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, -1, -1);
      read_rows(image.pixels, image.shape.height);
    });
  }

  /// Of the stored values, without alpha. A palette's indices are one channel.
  int stored_channels() const { return has_palette() || is_grey() ? 1 : 3; }
  int stored_bytes() const { return png_get_bit_depth(png_, info_) == 16 ? 2 : 1; }

  /// Upright. The high byte of a 16-bit value comes first.
  std::vector<std::uint8_t> read_stored() {
    const Orientation turn = orientation();
    const ImageShape shape{stored_channels() * stored_bytes(), png_get_image_height(png_, info_),
                           png_get_image_width(png_, info_)};
    std::vector<std::uint8_t> values(shape.bytes());
    guarded([&] {
      png_set_packing(png_);
      read_rows(values, shape.height);
    });
    return turn.upright(Image{shape, std::move(values)}).pixels;
  }

 private:
  void read_rows(std::vector<std::uint8_t>& target, std::int64_t rows) {
    const std::size_t row_bytes = target.size() / rows;
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != row_bytes) png_error(png_, "unexpected row size");
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < rows; ++y) png_read_row(png_, &target[y * row_bytes], nullptr);
    }
    png_read_end(png_, nullptr);
  }

  /// libpng reports errors by longjmp, so `calls` must create nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_))) {
      if (std::feof(file_)) fail(path_, "the PNG is cut short at byte {}", std::ftell(file_));
      fail(path_, "bad PNG before byte {}: {}", std::ftell(file_), message_.data());
    }
    calls();
  }

  [[noreturn]] static void on_error(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngDecoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }
  static void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  bool has_palette() const { return png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE; }

  /// Optimisers store grey images with a palette where that is smaller.
  bool is_grey() const {
    if (!has_palette()) return (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0;
    png_colorp palette = nullptr;
    int count = 0;
    png_get_PLTE(png_, info_, &palette, &count);
    return std::all_of(palette, palette + count,
                       [](const png_color& entry) { return entry.red == entry.green && entry.red == entry.blue; });
  }

  const std::string& path_;
  std::FILE* file_;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

/// Upright.
ImageShape stored_shape(const std::string& path, PngDecoder& decoder) {
  ImageShape shape = decoder.read_header();
  check_image_size(path, shape);
  shape.channels = decoder.stored_channels();
  return decoder.orientation().upright(shape);
}

/// One for each pixel.
template <class Value>
std::vector<Value> stored_values(const std::string& path, PngDecoder& decoder, const ImageShape& shape) {
  const int bytes = decoder.stored_bytes();
  std::vector<std::uint8_t> stored = decoder.read_stored();
  if (shape.channels == 1 && bytes == 1) {
    if constexpr (sizeof(Value) == 1) {
      return stored;
    } else {
      return {stored.begin(), stored.end()};
    }
  }

  std::vector<Value> values(shape.pixels());
  for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
    const auto value = [&](int channel) -> int {
      const std::uint8_t* first = &stored[(pixel * shape.channels + channel) * bytes];
      return bytes == 1 ? first[0] : first[0] << 8 | first[1];
    };
    // Many tools save labels as three equal channels.
    if (shape.channels == 3 && (value(0) != value(1) || value(0) != value(2))) {
      fail(path,
           "is a colour picture, not labels: row {}, column {} is ({}, {}, {}). A mask holds class numbers, as grey "
           "levels or as a palette's indices. Colours need their table, as labelmap.txt or class_dict.csv",
           pixel / shape.width, pixel % shape.width, value(0), value(1), value(2));
    }
    if (value(0) > std::numeric_limits<Value>::max()) {
      fail(path, "has label {} at row {}, column {}; labels end at 255", value(0), pixel / shape.width,
           pixel % shape.width);
    }
    values[pixel] = static_cast<Value>(value(0));
  }
  return values;
}

}  // namespace

Image read_png(const std::string& path, std::FILE* file, Reading reading) {
  PngDecoder decoder(path, file);
  Image image{decoder.read_header(), {}};
  check_image_size(path, image.shape);
  const Orientation orientation = decoder.orientation();
  if (reading == Reading::Header) return {orientation.upright(image.shape), {}};
  image.pixels.resize(image.shape.bytes());
  decoder.read_pixels(image);
  return orientation.upright(std::move(image));
}

Image read_png_labels(const std::string& path, std::FILE* file, Reading reading) {
  PngDecoder decoder(path, file);
  const ImageShape shape = stored_shape(path, decoder);
  if (reading == Reading::Header) return {shape, {}};
  return {{1, shape.height, shape.width}, stored_values<std::uint8_t>(path, decoder, shape)};
}

NumberedPixels read_png_numbers(const std::string& path, std::FILE* file) {
  PngDecoder decoder(path, file);
  const ImageShape shape = stored_shape(path, decoder);
  return {{1, shape.height, shape.width}, stored_values<std::uint16_t>(path, decoder, shape)};
}

std::string encode_png(const std::string& path, const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(image.shape.width);
  png.height = static_cast<png_uint_32>(image.shape.height);
  png.format = image.shape.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0) {
    fail(path, "cannot be encoded: {}", static_cast<const char*>(png.message));
  }
  bytes.resize(size);
  return bytes;
}

void write_png(const std::string& path, const Image& image) { write_file_atomically(path, encode_png(path, image)); }

}  // namespace halftone::detail
