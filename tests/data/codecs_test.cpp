#include "data/codecs/image_file.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

samples::Bytes pillows_file(const std::string& name) {
  return fixture("images").at("file/" + name).to_vector<std::uint8_t>();
}

}  // namespace

TEST_CASE("WebP, TIFF, BMP and turned PNG files read as in Pillow, upright (F3)", "[data][host]") {
  const samples::Scratch folder;
  for (const auto& [name, expected] : with_prefix(fixture("images"), "pixels/")) {
    INFO(name);
    const std::string path = folder.write("image", pillows_file(name));
    const detail::Image image = detail::read_image(path, detail::Reading::Pixels);
    REQUIRE(detail::read_image(path, detail::Reading::Header).shape == image.shape);
    const Shape shape{image.shape.height, image.shape.width, image.shape.channels};
    require_close(from_memory(image.pixels.data(), DType::UInt8, shape), expected,
                  {0, name.starts_with("rounded") ? 1.0 : 0.0});
  }
  const std::string mask = folder.write("mask", pillows_file("grey_turned.png"));
  REQUIRE(detail::read_labels(mask, detail::Reading::Header).shape.text() == "1x7x5");
  REQUIRE(detail::read_labels(mask, detail::Reading::Pixels).pixels ==
          fixture("images").at("pixels/grey_turned.png").to_vector<std::uint8_t>());
}

TEST_CASE("A WebP, TIFF or BMP file that is cut anywhere is refused, or loses no pixel", "[data][host]") {
  const samples::Scratch folder;
  for (const std::string name :
       {"lossy.webp", "lossless.webp", "rgb.tiff", "tiff_lzw.tiff", "tiled.tiff", "rgb.bmp", "os2.bmp"}) {
    const samples::Bytes whole = pillows_file(name);
    const samples::Bytes pixels = fixture("images").at("pixels/" + name).to_vector<std::uint8_t>();
    for (std::size_t lost = 1; lost < whole.size(); lost += 5) {
      INFO(name << " without " << lost);
      const std::string path = folder.write("image", samples::without_last(whole, lost));
      bool is_sound = false;
      try {
        is_sound = detail::read_image(path, detail::Reading::Pixels).pixels == pixels;
      } catch (const Error& problem) {
        is_sound = std::string(problem.what()).starts_with(path);
      }
      REQUIRE(is_sound);
    }
  }
  samples::Bytes bmp = pillows_file("grey.bmp");
  const auto refuses = [&](const Names& parts) {
    throws_with([&] { detail::read_image(folder.write("image", bmp), detail::Reading::Header); }, parts);
  };
  bmp[21] = bmp[25] = 0x7F;
  refuses({"the limit is"});
  bmp[30] = 1;
  refuses({"compression 1", "PNG"});
}

}  // namespace halftone::test
