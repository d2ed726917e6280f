// libtiff is loaded when the first TIFF is read. It brings seven libraries of its own, one of them under the GPL, which
// a program that reads no TIFF should not need.
#include <dlfcn.h>
#include <tiffio.h>

#include <array>
#include <bit>
#include <memory>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"

namespace halftone::detail {
namespace {

constexpr const char* kLibtiffName = "libtiff.so.6";

struct Libtiff {
  template <class Function>
  Function* find(const char* name) const {
    return handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
  }

  void* handle = dlopen(kLibtiffName, RTLD_NOW | RTLD_LOCAL);
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define HALFTONE_TIFF_FUNCTION(name) decltype(::name)* name = find<decltype(::name)>(#name)
  HALFTONE_TIFF_FUNCTION(TIFFClose);
  HALFTONE_TIFF_FUNCTION(TIFFGetField);
  HALFTONE_TIFF_FUNCTION(TIFFGetFieldDefaulted);
  HALFTONE_TIFF_FUNCTION(TIFFOpenExt);
  HALFTONE_TIFF_FUNCTION(TIFFOpenOptionsAlloc);
  HALFTONE_TIFF_FUNCTION(TIFFOpenOptionsFree);
  HALFTONE_TIFF_FUNCTION(TIFFOpenOptionsSetErrorHandlerExtR);
  HALFTONE_TIFF_FUNCTION(TIFFOpenOptionsSetMaxSingleMemAlloc);
  HALFTONE_TIFF_FUNCTION(TIFFOpenOptionsSetWarningHandlerExtR);
  HALFTONE_TIFF_FUNCTION(TIFFRGBAImageOK);
  HALFTONE_TIFF_FUNCTION(TIFFReadRGBAImageOriented);
  HALFTONE_TIFF_FUNCTION(TIFFReadTile);
  HALFTONE_TIFF_FUNCTION(TIFFSetField);
  HALFTONE_TIFF_FUNCTION(TIFFTileSize64);
#undef HALFTONE_TIFF_FUNCTION
};

const Libtiff& libtiff_for(const std::string& path) {
  static const Libtiff library;
  if (library.handle == nullptr)
    fail(path, "is a TIFF, and {} cannot be loaded. Install libtiff 4.5 or later", kLibtiffName);
  return library;
}

/// Reads a file's first page.
class TiffDecoder {
 public:
  explicit TiffDecoder(const std::string& path) : path_(path), library_(libtiff_for(path)) {
    TIFFOpenOptions* options = library_.TIFFOpenOptionsAlloc();
    if (options == nullptr) throw std::bad_alloc();
    library_.TIFFOpenOptionsSetMaxSingleMemAlloc(options, kMostImageFileBytes);
    library_.TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, this);
    library_.TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, this);
    // The file is mapped. Without that, libtiff 4.5 refuses uncompressed tiles whose size is no multiple of 1 KiB.
    tiff_.reset(library_.TIFFOpenExt(path.c_str(), "r", options));
    library_.TIFFOpenOptionsFree(options);
    if (!tiff_) fail(path_, "bad TIFF: {}", message_.data());
    // What went wrong so far concerned tags that libtiff can do without.
    message_[0] = '\0';
  }

  /// As stored, before any orientation.
  ImageShape shape() const {
    if (std::array<char, 1024> reason{}; library_.TIFFRGBAImageOK(tiff_.get(), reason.data()) == 0)
      fail(path_, "is a kind of TIFF that is not read: {}", reason.data());
    if (tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT)
      fail(path_, "is a TIFF of signed numbers, and not a picture");
    const int colours = tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool is_grey = colours == PHOTOMETRIC_MINISBLACK || colours == PHOTOMETRIC_MINISWHITE;
    const int bands = tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    if (bands > (is_grey ? 2 : 4)) fail(path_, "is a TIFF of {} bands that are not RGB or CMYK", bands);
    return {is_grey || has_grey_palette() ? 1 : 3, tag<std::uint32_t>(TIFFTAG_IMAGELENGTH),
            tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH)};
  }

  Orientation orientation() const { return Orientation::from_tag(tag<std::uint16_t>(TIFFTAG_ORIENTATION)); }

  Image read_pixels(const ImageShape& shape) {
    const bool is_plain_grey = shape.channels == 1 && !has_grey_palette();
    const bool has_bytes = tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) >= 8;
    return is_plain_grey && has_bytes && tag<std::uint32_t>(TIFFTAG_TILEWIDTH) > 0 ? read_grey_tiles(shape)
                                                                                   : read_as_rgba(shape);
  }

 private:
  /// libtiff's conversion to RGBA garbles the tiles at the right edge if a grey pixel has more than one byte.
  Image read_grey_tiles(const ImageShape& shape) {
    const std::int64_t width = tag<std::uint32_t>(TIFFTAG_TILEWIDTH);
    const std::int64_t height = tag<std::uint32_t>(TIFFTAG_TILELENGTH);
    const std::uint64_t bytes = library_.TIFFTileSize64(tiff_.get());
    if (bytes == 0 || bytes > kMostImageFileBytes) fail(path_, "bad TIFF: its tiles are {}x{} pixels", height, width);
    const std::int64_t pixel_bytes = static_cast<std::int64_t>(bytes) / height / width;
    // libtiff gives 16-bit values in the machine's byte order.
    const bool is_wide = tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) == 16;
    const int high_byte = is_wide && std::endian::native == std::endian::little ? 1 : 0;
    const int inversion = tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISWHITE ? 0xFF : 0;
    const auto tile = std::make_unique_for_overwrite<std::uint8_t[]>(bytes);
    Image image{shape, std::vector<std::uint8_t>(shape.bytes())};
    for (std::int64_t top = 0; top < shape.height; top += height) {
      for (std::int64_t left = 0; left < shape.width; left += width) {
        if (library_.TIFFReadTile(tiff_.get(), tile.get(), left, top, 0, 0) < 0 || message_[0] != '\0')
          fail(path_, "bad TIFF: {}", message_.data());
        for (std::int64_t y = 0; y < std::min(height, shape.height - top); ++y) {
          for (std::int64_t x = 0; x < std::min(width, shape.width - left); ++x)
            image.pixels[(top + y) * shape.width + left + x] =
                tile[(y * width + x) * pixel_bytes + high_byte] ^ inversion;
        }
      }
    }
    return image;
  }

  Image read_as_rgba(const ImageShape& shape) {
    // libtiff mirrors but never transposes, so it is told that the rows are upright.
    library_.TIFFSetField(tiff_.get(), TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
    // It multiplies the colours by alpha unless it is told that they are multiplied already.
    std::uint16_t extras = 0;
    const std::uint16_t* kinds = nullptr;
    library_.TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    const bool is_premultiplied = extras == 1 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    constexpr std::uint16_t kPremultiplied = EXTRASAMPLE_ASSOCALPHA;
    if (extras == 1) library_.TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, 1, &kPremultiplied);

    std::vector<std::uint32_t> raster(shape.pixels());
    const int is_read = library_.TIFFReadRGBAImageOriented(tiff_.get(), shape.width, shape.height, raster.data(),
                                                           ORIENTATION_TOPLEFT, /*stopOnError=*/1);
    if (is_read == 0 || message_[0] != '\0') fail(path_, "bad TIFF: {}", message_.data());
    Image image{shape, std::vector<std::uint8_t>(shape.bytes())};
    std::uint8_t* next = image.pixels.data();
    for (const std::uint32_t abgr : raster) {
      const std::uint32_t alpha = abgr >> 24;
      for (int c = 0; c < shape.channels; ++c) {
        const std::uint32_t value = abgr >> 8 * c & 0xFF;
        *next++ = is_premultiplied && alpha > 0 ? std::min(value * 255 / alpha, 255U) : value;
      }
    }
    return image;
  }

  template <class Value>
  Value tag(std::uint32_t number) const {
    Value value = 0;
    library_.TIFFGetFieldDefaulted(tiff_.get(), number, &value);
    return value;
  }

  bool has_grey_palette() const {
    const std::uint16_t *red = nullptr, *green = nullptr, *blue = nullptr;
    if (tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC) != PHOTOMETRIC_PALETTE ||
        library_.TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) == 0)
      return false;
    const std::uint16_t* end = red + (1 << tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE));
    return std::equal(red, end, green) && std::equal(red, end, blue);
  }

  /// Keeps the first message. Returning 1 stops libtiff from printing it.
  static int on_error(TIFF* /*tiff*/, void* decoder, const char* /*module*/, const char* format, va_list arguments) {
    auto& kept = static_cast<TiffDecoder*>(decoder)->message_;
    if (kept[0] == '\0') std::vsnprintf(kept.data(), kept.size(), format, arguments);
    return 1;
  }

  /// The JPEG and fax decoders only warn of damaged data, and make up the pixels.
  static int on_warning(TIFF* tiff, void* decoder, const char* module, const char* format, va_list arguments) {
    const std::string_view source = module == nullptr ? "" : module;
    return source == "JPEGLib" || source.starts_with("Fax") ? on_error(tiff, decoder, module, format, arguments) : 1;
  }

  const std::string& path_;
  const Libtiff& library_;
  std::array<char, 256> message_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, library_.TIFFClose};
};

}  // namespace

Image read_tiff(const std::string& path, Reading reading) {
  TiffDecoder decoder(path);
  const ImageShape shape = decoder.shape();
  check_image_size(path, shape);
  const Orientation orientation = decoder.orientation();
  if (reading == Reading::Header) return {orientation.upright(shape), {}};
  return orientation.upright(decoder.read_pixels(shape));
}

}  // namespace halftone::detail
