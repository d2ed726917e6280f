// PNG, JPEG, WebP, TIFF and BMP files.
#pragma once

#include <halftone/core/error.h>

#include <cstdio>
#include <string_view>

#include "data/codecs/image.h"

namespace halftone::detail {

enum class Reading : std::uint8_t {
  Header,  ///< Only the shape; the pixels stay empty.
  Pixels,
};

/// Decodes to 8-bit grey or RGB, without alpha and with the EXIF orientation applied. The content picks the codec.
Image read_image(const std::string& path, Reading reading);
/// For an image of a data set. Its error also says how to go on without the file.
Image read_sample_image(const std::string& path, Reading reading);

/// Throws a sample's `problem`, and says how to go on without its files.
[[noreturn]] void fail_unreadable(std::string_view problem);
/// Returns what `read` does, and passes its error through fail_unreadable().
template <class Read>
auto with_skip_hint(const Read& read) try {
  return read();
} catch (const OutOfMemory&) {
  throw;
} catch (const Error& problem) {
  fail_unreadable(problem.what());
}

/// One channel of a PNG's values, upright but otherwise as stored: a palette's indices, or grey levels without scaling.
/// Throws for any other file, for a colour picture and for a value above 255. Only Reading::Pixels can detect those
/// two.
Image read_labels(const std::string& path, Reading reading);

struct NumberedPixels {
  ImageShape shape;
  std::vector<std::uint16_t> values;
};

/// The same for values of up to 16 bits.
NumberedPixels read_numbers(const std::string& path);

/// Throws if a file that is read again has another height or width.
void require_unchanged(const std::string& path, const ImageShape& now, const ImageShape& opened);

/// The bytes of a grey or RGB PNG. `path` is for messages.
std::string encode_png(const std::string& path, const Image& image);
/// Replaces the file with them.
void write_png(const std::string& path, const Image& image);

bool has_image_extension(std::string_view name, ImageTypes types = ImageTypes::All);

// For the decoders. `file` is at its start, and `path` is for messages.
Image read_png(const std::string& path, std::FILE* file, Reading reading);
Image read_png_labels(const std::string& path, std::FILE* file, Reading reading);
NumberedPixels read_png_numbers(const std::string& path, std::FILE* file);
Image read_jpeg(const std::string& path, std::FILE* file, Reading reading);
Image read_bmp(const std::string& path, std::FILE* file, Reading reading);
Image read_tiff(const std::string& path, Reading reading);
Image read_webp(const std::string& path, Reading reading);
/// The most that a decoder reads into memory at once.
constexpr std::int64_t kMostImageFileBytes = std::int64_t{1} << 31;
/// Throws if a header asks for more pixels than the limit.
void check_image_size(const std::string& path, const ImageShape& shape);

}  // namespace halftone::detail
