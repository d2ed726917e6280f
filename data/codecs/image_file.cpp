#include "data/codecs/image_file.h"

#include <algorithm>
#include <array>

#include "core/base/check.h"
#include "data/files/files.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

enum class FileCodec : std::uint8_t { Png, Jpeg, Webp, Tiff, Bmp };

FileCodec codec_of(const std::string& path, std::FILE* file) {
  using namespace std::string_view_literals;
  std::array<char, 12> start{};
  const std::string_view magic(start.data(), std::fread(start.data(), 1, start.size(), file));
  if (std::fseek(file, 0, SEEK_SET) != 0) fail(path, "cannot be read from its start again");
  if (magic.starts_with("\x89PNG")) return FileCodec::Png;
  if (magic.starts_with("\xFF\xD8")) return FileCodec::Jpeg;
  if (magic.starts_with("RIFF") && magic.ends_with("WEBP")) return FileCodec::Webp;
  // Both byte orders of TIFF and of BigTIFF.
  if (is_one_of(magic.substr(0, 4), {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv})) return FileCodec::Tiff;
  if (magic.starts_with("BM")) return FileCodec::Bmp;
  if (magic.empty()) fail(path, "is empty");
  std::string bytes;
  for (const char byte : magic.substr(0, 4)) bytes += fmt::format(" {:02x}", static_cast<unsigned char>(byte));
  fail(path, "is not PNG, JPEG, WebP, TIFF or BMP: it starts with the bytes{}", bytes);
}

File open_mask(const std::string& path) {
  File file = open_file(path);
  const FileCodec codec = codec_of(path, file.get());
  if (codec == FileCodec::Jpeg) fail(path, "is a JPEG, whose loss changes labels. A mask must be a PNG");
  if (codec != FileCodec::Png) fail(path, "is not a PNG, which a mask must be");
  return file;
}

}  // namespace

Image read_image(const std::string& path, Reading reading) {
  const File file = open_file(path);
  switch (codec_of(path, file.get())) {
    case FileCodec::Png: return read_png(path, file.get(), reading);
    case FileCodec::Jpeg: return read_jpeg(path, file.get(), reading);
    case FileCodec::Webp: return read_webp(path, reading);
    case FileCodec::Tiff: return read_tiff(path, reading);
    case FileCodec::Bmp: return read_bmp(path, file.get(), reading);
  }
  __builtin_unreachable();
}

Image read_sample_image(const std::string& path, Reading reading) {
  return with_skip_hint([&] { return read_image(path, reading); });
}

void fail_unreadable(std::string_view problem) {
  throw Error(fmt::format("{}. --skip-unreadable, or DatasetOptions::skip_unreadable, leaves such files out", problem));
}

Image read_labels(const std::string& path, Reading reading) {
  return read_png_labels(path, open_mask(path).get(), reading);
}

NumberedPixels read_numbers(const std::string& path) { return read_png_numbers(path, open_mask(path).get()); }

void require_unchanged(const std::string& path, const ImageShape& now, const ImageShape& opened) {
  if (now.height == opened.height && now.width == opened.width) return;
  fail(path, "has changed to {}x{} since the set was opened with it as {}x{}", now.height, now.width, opened.height,
       opened.width);
}

bool has_image_extension(std::string_view name, ImageTypes types) {
  const std::string extension = extension_of(name);
  return is_one_of(extension, {".png", ".jpg", ".jpeg", ".jfif"}) ||
         (types == ImageTypes::All && is_one_of(extension, {".webp", ".tif", ".tiff", ".bmp"}));
}

void check_image_size(const std::string& path, const ImageShape& shape) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
  if (std::max(shape.height, shape.width) > kMaxPixels || shape.pixels() > kMaxPixels) {
    fail(path, "is {} wide and {} high; the limit is {} pixels", shape.width, shape.height, kMaxPixels);
  }
}

}  // namespace halftone::detail
