#include "data/codecs/image_file.h"

#include <algorithm>
#include <array>

#include "core/base/check.h"
#include "data/files/files.h"

namespace halftone::detail {
namespace {

/// False for a JPEG. Throws for anything else.
bool is_png(const std::string& path, std::FILE* file) {
  std::array<char, 4> start{};
  const std::string_view magic(start.data(), std::fread(start.data(), 1, start.size(), file));
  if (std::fseek(file, 0, SEEK_SET) != 0) fail(path, "cannot be read from its start again");
  if (magic.starts_with("\x89PNG")) return true;
  if (magic.starts_with("\xFF\xD8")) return false;
  if (magic.empty()) fail(path, "is empty");
  std::string bytes;
  for (const char byte : magic) bytes += fmt::format(" {:02x}", static_cast<unsigned char>(byte));
  fail(path, "is neither PNG nor JPEG: it starts with the bytes{}", bytes);
}

File open_mask(const std::string& path) {
  File file = open_file(path);
  if (!is_png(path, file.get())) fail(path, "is a JPEG, whose loss changes labels. A mask must be a PNG");
  return file;
}

}  // namespace

Image read_image(const std::string& path, Reading reading) {
  const File file = open_file(path);
  return is_png(path, file.get()) ? read_png(path, file.get(), reading) : read_jpeg(path, file.get(), reading);
}

Image read_sample_image(const std::string& path, Reading reading) try {
  return read_image(path, reading);
} catch (const OutOfMemory&) {
  throw;
} catch (const Error& problem) {
  throw Error(
      fmt::format("{}. --skip-unreadable, or DatasetOptions::skip_unreadable, leaves such files out", problem.what()));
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

bool has_image_extension(std::string_view name) {
  const std::string extension = lower_case(name.substr(std::min(name.rfind('.'), name.size())));
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg" || extension == ".jfif";
}

void check_image_size(const std::string& path, const ImageShape& shape) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
  if (shape.height * shape.width > kMaxPixels) {
    fail(path, "is {} wide and {} high; the limit is {} pixels", shape.width, shape.height, kMaxPixels);
  }
}

}  // namespace halftone::detail
