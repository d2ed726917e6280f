// Writes the files that the data tests read.
#pragma once

#include "tests/support/compare.h"

namespace samples {

using halftone::test::Names;
using Bytes = std::vector<std::uint8_t>;

/// A temporary folder to write files into.
struct Scratch : halftone::test::TemporaryFolder {
  /// Makes the folders on the way, and returns the file's path.
  std::string write(const std::string& name, const Bytes& bytes) const;
  void make_folder(const std::string& name) const;
};

Bytes text(const std::string& characters);
Bytes joined(const std::vector<Bytes>& parts);
Bytes without_last(const Bytes& bytes, std::size_t count);
Bytes gzip(const Bytes& bytes);

/// Three constant planes after the label bytes.
Bytes cifar_record(const Bytes& labels, std::uint8_t red, std::uint8_t green, std::uint8_t blue);
Bytes idx(const std::vector<std::uint32_t>& sizes, const Bytes& elements);

/// The numbers that the PNG standard gives them.
enum class PngColor : std::uint8_t { Grey = 0, Rgb = 2, Palette = 3, GreyAlpha = 4, Rgba = 6 };

struct Png {
  int height = 1;
  int width = 1;
  PngColor color = PngColor::Grey;
  int depth = 8;
  Bytes values{};  ///< Row by row; a byte each up to 8 bits deep, else two with the high one first.
  Bytes palette{};
  Bytes palette_alpha{};
  bool interlaced = false;
};
Bytes encode(const Png& png);
Bytes grey_dot(std::uint8_t value);
/// A valid header that claims another size.
Bytes with_png_size(Bytes png, std::uint32_t height, std::uint32_t width);

enum class JpegColor : std::uint8_t { Grey, Rgb, Cmyk, Ycck };

struct Jpeg {
  int height = 8;
  int width = 8;
  JpegColor color = JpegColor::Grey;
  Bytes values{};  ///< H, W, C. Inks are inverted, as Adobe stores them.
  bool progressive = false;
  Bytes app1{};
  bool subsampled = false;  ///< 4:2:0.
};
/// At the highest quality.
Bytes encode(const Jpeg& jpeg);
/// An APP1 segment with one unrelated tag, then the orientation.
Bytes exif(int orientation, bool big_endian);

// The made-up COCO set of scripts/fixtures/coco.py.
constexpr int kCocoHeight = 120;
constexpr int kCocoWidth = 150;

inline std::string coco_text(const std::string& name) {
  const Bytes bytes = halftone::test::fixture("coco").at(name).to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

/// `images` ends in a slash, unless it is empty.
inline void write_coco(const Scratch& folder, const std::string& json, const std::string& images) {
  folder.write(json, text(coco_text("annotations")));
  const Bytes grey =
      encode(Png{.height = kCocoHeight, .width = kCocoWidth, .values = Bytes(kCocoHeight * kCocoWidth, 7)});
  for (const int id : {40, 3, 11, 12, 25, 31, 9, 100}) folder.write(images + std::to_string(id) + ".png", grey);
}

}  // namespace samples
