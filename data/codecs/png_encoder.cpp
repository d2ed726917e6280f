#include <png.h>

#include "core/base/check.h"
#include "core/base/files.h"
#include "data/codecs/image_file.h"

namespace halftone::detail {

void write_png(const std::string& path, const Image& image) {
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
  write_file_atomically(path, bytes);
}

}  // namespace halftone::detail
