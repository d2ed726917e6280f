#include "tests/data/sample_files.h"

#include <png.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

// It needs <cstdio> first.
// clang-format off
#include <jpeglib.h>
// clang-format on

namespace samples {
namespace {

Bytes big_endian_word(std::uint32_t word) {
  Bytes bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes.push_back(static_cast<std::uint8_t>(word >> shift));
  return bytes;
}

}  // namespace

std::string Scratch::write(const std::string& name, const Bytes& bytes) const {
  std::string file = this->file(name);
  std::filesystem::create_directories(std::filesystem::path(file).parent_path());
  std::ofstream stream(file, std::ios::binary);
  stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  if (!stream.flush()) throw std::runtime_error("cannot write " + file);
  return file;
}

void Scratch::make_folder(const std::string& name) const { std::filesystem::create_directories(file(name)); }

Bytes text(const std::string& characters) { return {characters.begin(), characters.end()}; }

Bytes joined(const std::vector<Bytes>& parts) {
  Bytes whole;
  for (const Bytes& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

Bytes without_last(const Bytes& bytes, std::size_t count) { return {bytes.begin(), bytes.end() - count}; }

Bytes gzip(const Bytes& bytes) {
  constexpr int kGzipWrapper = 16;
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kGzipWrapper, 8, Z_DEFAULT_STRATEGY);
  Bytes input = bytes;
  Bytes output(deflateBound(&stream, input.size()));
  stream.next_in = input.data();
  stream.avail_in = input.size();
  stream.next_out = output.data();
  stream.avail_out = output.size();
  deflate(&stream, Z_FINISH);
  output.resize(stream.total_out);
  deflateEnd(&stream);
  return output;
}

Bytes cifar_record(const Bytes& labels, std::uint8_t red, std::uint8_t green, std::uint8_t blue) {
  return joined({labels, Bytes(1024, red), Bytes(1024, green), Bytes(1024, blue)});
}

Bytes idx(const std::vector<std::uint32_t>& sizes, const Bytes& elements) {
  std::vector<Bytes> parts{big_endian_word(0x0800 + sizes.size())};
  for (const std::uint32_t size : sizes) parts.push_back(big_endian_word(size));
  parts.push_back(elements);
  return joined(parts);
}

Bytes encode(const Png& png) {
  Bytes file;
  png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(writer);
  const auto append = [](png_structp self, png_bytep data, std::size_t count) {
    auto& bytes = *static_cast<Bytes*>(png_get_io_ptr(self));
    bytes.insert(bytes.end(), data, data + count);
  };
  png_set_write_fn(writer, &file, append, [](png_structp /*self*/) {});
  png_set_IHDR(writer, info, png.width, png.height, png.depth, static_cast<int>(png.color),
               png.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  std::vector<png_color> palette;
  for (std::size_t i = 0; i < png.palette.size(); i += 3) {
    palette.push_back({png.palette[i], png.palette[i + 1], png.palette[i + 2]});
  }
  if (!palette.empty()) png_set_PLTE(writer, info, palette.data(), static_cast<int>(palette.size()));
  if (!png.palette_alpha.empty()) {
    png_set_tRNS(writer, info, png.palette_alpha.data(), static_cast<int>(png.palette_alpha.size()), nullptr);
  }
  Bytes values = png.values;
  std::vector<png_bytep> rows(png.height);
  for (int y = 0; y < png.height; ++y) rows[y] = &values[y * values.size() / png.height];
  png_set_rows(writer, info, rows.data());
  png_write_png(writer, info, PNG_TRANSFORM_PACKING, nullptr);
  png_destroy_write_struct(&writer, &info);
  return file;
}

Bytes grey_dot(std::uint8_t value) { return encode(Png{.values = {value}}); }

Bytes with_png_size(Bytes png, std::uint32_t height, std::uint32_t width) {
  // IHDR's name is at byte 12, its 13 bytes of data at 16, and the checksum of both at 29.
  const Bytes size = joined({big_endian_word(width), big_endian_word(height)});
  std::copy(size.begin(), size.end(), png.begin() + 16);
  const Bytes checksum = big_endian_word(crc32(0, &png[12], 17));
  std::copy(checksum.begin(), checksum.end(), png.begin() + 29);
  return png;
}

Bytes encode(const Jpeg& jpeg) {
  jpeg_compress_struct writer{};
  jpeg_error_mgr errors{};
  writer.err = jpeg_std_error(&errors);
  jpeg_create_compress(&writer);
  unsigned char* memory = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&writer, &memory, &size);
  writer.image_height = jpeg.height;
  writer.image_width = jpeg.width;
  writer.input_components = static_cast<int>(jpeg.values.size()) / (jpeg.height * jpeg.width);
  writer.in_color_space = JCS_CMYK;
  if (jpeg.color == JpegColor::Grey) writer.in_color_space = JCS_GRAYSCALE;
  if (jpeg.color == JpegColor::Rgb) writer.in_color_space = JCS_RGB;
  jpeg_set_defaults(&writer);
  if (jpeg.color == JpegColor::Ycck) jpeg_set_colorspace(&writer, JCS_YCCK);
  jpeg_set_quality(&writer, 100, TRUE);
  for (int c = 0; c < writer.num_components && !jpeg.subsampled; ++c) {
    writer.comp_info[c].h_samp_factor = 1;
    writer.comp_info[c].v_samp_factor = 1;
  }
  if (jpeg.progressive) jpeg_simple_progression(&writer);
  jpeg_start_compress(&writer, TRUE);
  if (!jpeg.app1.empty()) jpeg_write_marker(&writer, JPEG_APP0 + 1, jpeg.app1.data(), jpeg.app1.size());
  Bytes values = jpeg.values;
  for (int y = 0; y < jpeg.height; ++y) {
    JSAMPROW row = &values[y * values.size() / jpeg.height];
    jpeg_write_scanlines(&writer, &row, 1);
  }
  jpeg_finish_compress(&writer);
  jpeg_destroy_compress(&writer);
  Bytes file(memory, memory + size);
  std::free(memory);
  return file;
}

Bytes exif(int orientation, bool big_endian) {
  const std::uint8_t order = big_endian ? 'M' : 'I';
  Bytes segment{'E', 'x', 'i', 'f', 0, 0, order, order};
  const auto put = [&](int value, int bytes) {
    for (int i = 0; i < bytes; ++i) {
      segment.push_back(static_cast<std::uint8_t>(value >> 8 * (big_endian ? bytes - 1 - i : i)));
    }
  };
  const auto put_short_entry = [&](int tag, int value) {
    put(tag, 2);
    put(3, 2);
    put(1, 4);
    put(value, 2);
    put(0, 2);
  };
  put(42, 2);
  put(8, 4);
  put(2, 2);
  put_short_entry(0x0100, 3);
  put_short_entry(0x0112, orientation);
  put(0, 4);
  return segment;
}

}  // namespace samples
