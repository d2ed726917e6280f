#include "data/image_file.h"

#include <array>

#include "core/check.h"
#include "data/files.h"

namespace halftone::detail {

Image read_image(const std::string& path, Reading reading) {
  const File file = open_file(path);
  std::array<char, 4> start{};
  const std::string_view magic(start.data(), std::fread(start.data(), 1, start.size(), file.get()));
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) fail(path, "cannot be read from its start again");
  if (magic.starts_with("\x89PNG")) return read_png(path, file.get(), reading);
  if (magic.starts_with("\xFF\xD8")) return read_jpeg(path, file.get(), reading);
  if (magic.empty()) fail(path, "is empty");
  std::string bytes;
  for (const char byte : magic) bytes += fmt::format(" {:02x}", static_cast<unsigned char>(byte));
  fail(path, "is neither PNG nor JPEG: it starts with the bytes{}", bytes);
}

void check_image_size(const std::string& path, const ImageShape& shape) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
  if (shape.height * shape.width > kMaxPixels) {
    fail(path, "is {} wide and {} high; the limit is {} pixels", shape.width, shape.height, kMaxPixels);
  }
}

}  // namespace halftone::detail
