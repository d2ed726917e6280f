#include <filesystem>

#include "data/opening/inspect.h"
#include "tests/data/sample_files.h"

namespace ht = halftone;
using namespace samples;

namespace {

using Values = std::vector<int>;
using Labels = std::vector<std::int64_t>;

/// Every image as the loader gives it, back in bytes: N, H, W, C.
Values pixels_of(const ht::Dataset& dataset) {
  ht::DataLoader loader(dataset, {.batch_size = dataset.size(), .device = ht::Device::CPU});
  Values values;
  for (const float value : loader.batch(0, 0).images.permute({0, 2, 3, 1}).to_vector()) {
    values.push_back(static_cast<int>(std::lround(value * 255)));
  }
  return values;
}

struct Decoded {
  Values shape;  ///< C, H, W.
  Values pixels;
};

Decoded decode(const Bytes& file, std::int64_t image_size = 0) {
  const Scratch folder;
  folder.write("train/class/image.png", file);
  const ht::Dataset set = ht::open_dataset(folder.path(), {.image_size = image_size}).train;
  return {{static_cast<int>(set.channels()), static_cast<int>(set.height()), static_cast<int>(set.width())},
          pixels_of(set)};
}

int largest_difference(const Values& a, const Values& b) {
  REQUIRE(a.size() == b.size());
  int largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

Values widened(const Bytes& bytes) { return {bytes.begin(), bytes.end()}; }
Bytes repeated(const Bytes& pixel, std::size_t count) { return joined(std::vector<Bytes>(count, pixel)); }

/// Neighbouring values differ, so a pixel out of place shows.
Bytes varied(std::size_t count) {
  Bytes bytes(count);
  for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<std::uint8_t>(i * 37 + i * i / 5);
  return bytes;
}

std::string all_of(const Names& lines) {
  std::string whole;
  for (const std::string& line : lines) whole += line + "\n";
  return whole;
}

void check_refused(const std::string& path, const std::string& culprit, const std::string& cause) {
  CHECK_THROWS_WITH(ht::open_dataset(path), Contains(culprit + ": ") && Contains(cause));
}

void check_image_refused(const Bytes& file, const std::string& cause) {
  CHECK_THROWS_WITH(decode(file), Contains("train/class/image.png: ") && Contains(cause));
}

void write_idx_train(const Scratch& folder, const std::string& prefix = "") {
  folder.write(prefix + "train-images-idx3-ubyte", idx({2, 2, 3}, varied(12)));
  folder.write(prefix + "train-labels-idx1-ubyte", idx({2}, {2, 0}));
}

}  // namespace

TEST_CASE("L7: a CIFAR record is a label and three planes", "[data][host]") {
  const Scratch folder;
  folder.write("data_batch_1.bin", cifar_record({7}, 255, 128, 0));
  const ht::DataSplits splits = ht::open_dataset(folder.path());
  CHECK(splits.format == "cifar10");
  const ht::Batch batch = ht::DataLoader(splits.train, {}).batch(0, 0);
  CHECK(batch.labels.item<int>() == 7);
  REQUIRE(batch.images.shape() == ht::Shape{1, 3, 32, 32});
  const std::vector<float> planes = batch.images.to_vector();
  CHECK(planes[1023] == 1);
  CHECK(planes[1024] == Approx(0.502).margin(1e-4));
  CHECK(planes[2048] == 0);
  CHECK_THAT(all_of(splits.warnings), Contains("data_batch_5.bin is missing") && Contains("no test split"));

  std::string file = folder.write("data_batch_1.bin", Bytes(3072));
  check_refused(folder.path(), file, "3072 bytes");
  file = folder.write("data_batch_1.bin", joined({cifar_record({9}, 0, 0, 0), cifar_record({10}, 0, 0, 0)}));
  check_refused(folder.path(), file, "record 1 has label 10");
  file = folder.write("data_batch_1.bin", {});
  check_refused(folder.path(), file, "is empty");
}

TEST_CASE("CIFAR-10 is read in order, also from its parent folder", "[data][host]") {
  const Scratch folder;
  const std::string set = "cifar-10-batches-bin/";
  for (std::uint8_t batch = 1; batch <= 5; ++batch) {
    folder.write(set + "data_batch_" + std::to_string(batch) + ".bin",
                 joined({cifar_record({batch}, 0, 0, 0), cifar_record({std::uint8_t((batch + 5) % 10)}, 0, 0, 0)}));
  }
  const Bytes planes = varied(3072);
  folder.write(set + "test_batch.bin", joined({{4}, planes}));
  folder.write("cifar-10-batches-py/data_batch_1", text("pickle"));

  const ht::DataSplits splits = ht::open_dataset(folder.path());
  CHECK(splits.train.labels() == Labels{1, 6, 2, 7, 3, 8, 4, 9, 5, 0});
  CHECK(splits.train.class_names().back() == "9");
  CHECK(splits.warnings.empty());
  Values interleaved;
  for (int i = 0; i < 3072; ++i) interleaved.push_back(planes[i % 3 * 1024 + i / 3]);
  CHECK(pixels_of(splits.test) == interleaved);

  const Names names{"a", "b c", "d", "e", "f", "g", "h", "i", "j", "лошадь"};
  folder.write(set + "batches.meta.txt", text("\xEF\xBB\xBF"
                                              "a\r\nb c \r\n\r\nd\re\nf\n\tg\nh\ni\nj\nлошадь"));
  CHECK(ht::open_dataset(folder.file(set)).test.class_names() == names);
  const std::string file = folder.write(set + "batches.meta.txt", text("a\nb\n"));
  check_refused(folder.path(), file, "names 2 classes, not 10");
  folder.write(set + "batches.meta.txt", {0xFF, 0xFE, 'a', 0});
  check_refused(folder.path(), file, "save it as UTF-8");
}

TEST_CASE("CIFAR-100 takes the fine label", "[data][host]") {
  const Scratch folder;
  folder.write("train.bin", cifar_record({19, 99}, 1, 2, 3));
  folder.write("test.bin", cifar_record({3, 42}, 4, 5, 6));
  std::string names;
  for (int label = 0; label < 100; ++label) names += "fine" + std::to_string(label) + "\n";
  folder.write("fine_label_names.txt", text(names));
  const ht::DataSplits splits = ht::open_dataset(folder.path());
  CHECK(splits.format == "cifar100");
  CHECK(splits.train.labels() == Labels{99});
  CHECK(splits.test.class_names().at(splits.test.labels().at(0)) == "fine42");
  CHECK(pixels_of(splits.test) == widened(repeated({4, 5, 6}, 1024)));
  const std::string file = folder.write("test.bin", cifar_record({0, 100}, 0, 0, 0));
  check_refused(folder.path(), file, "label 100");
}

TEST_CASE("a path that is not one data set says what to do", "[data][host]") {
  const Scratch folder;
  check_refused(folder.file("absent"), folder.file("absent"), "No such file");
  check_refused(folder.path(), folder.path(), "holds no data set");
  const std::string archive = folder.write("flowers.tar.gz", {});
  check_refused(archive, archive, "unpack it");
  check_refused(folder.path(), archive, "unpack it");
  const std::string file = folder.write("cifar-10-batches-py/data_batch_1", {});
  check_refused(file, file, "give the folder");
  check_refused(folder.path(), file, "is empty");
  write_idx_train(folder, "MNIST/raw/");
  CHECK(ht::open_dataset(folder.file("MNIST")).format == "idx");
  check_refused(folder.path(), folder.path(), "holds 2 data sets");
  CHECK_THROWS_WITH(ht::open_dataset(folder.path(), {.image_size = -1}), Contains("image_size is -1"));
}

TEST_CASE("IDX files are read plain or gzip, under either spelling", "[data][host]") {
  const std::string separator = GENERATE("-", ".");
  const std::string suffix = GENERATE("", ".gz");
  const std::string test = GENERATE("t10k", "test");
  const Scratch folder;
  const auto write = [&](const std::string& stem, const std::string& kind, const Bytes& bytes) {
    folder.write(stem + separator + kind + suffix, suffix.empty() ? bytes : gzip(bytes));
  };
  write("train-images", "idx3-ubyte", idx({2, 2, 3}, varied(12)));
  write("train-labels", "idx1-ubyte", idx({2}, {2, 0}));
  write(test + "-images", "idx3-ubyte", idx({1, 2, 3}, {9, 8, 7, 6, 5, 4}));
  write(test + "-labels", "idx1-ubyte", idx({1}, {1}));

  const ht::DataSplits splits = ht::open_dataset(folder.path());
  CHECK(splits.format == "idx");
  CHECK(Labels{splits.train.channels(), splits.train.height(), splits.train.width()} == Labels{1, 2, 3});
  CHECK(splits.train.labels() == Labels{2, 0});
  CHECK(splits.test.class_names() == Names{"0", "1", "2"});
  CHECK(pixels_of(splits.train) == widened(varied(12)));
  CHECK(pixels_of(splits.test) == Values{9, 8, 7, 6, 5, 4});
}

TEST_CASE("broken IDX files are named, with the cause", "[data][host]") {
  const Scratch folder;
  write_idx_train(folder);
  const auto check_images = [&](const Bytes& bytes, const std::string& cause) {
    check_refused(folder.path(), folder.write("train-images-idx3-ubyte", bytes), cause);
  };
  const Bytes whole = idx({2, 2, 3}, varied(12));
  Bytes bad_checksum = gzip(whole);
  bad_checksum[bad_checksum.size() - 8] ^= 1;

  check_images({}, "cut short");
  check_images(text("<html>"), "starts with 0x3c68746d");
  check_images(idx({2}, {0, 0}), "not 0x00000803");
  check_images(idx({2, 0, 3}, {}), "dimension 1 has size 0");
  check_images(without_last(whole, 1), "declares 12 bytes");
  check_images(gzip(without_last(whole, 1)), "ends after 27 bytes");
  check_images(without_last(gzip(whole), 4), "cut short");
  check_images(bad_checksum, "damaged");
  check_images(gzip(joined({whole, Bytes(1 << 20)})), "goes on past the 12 bytes");
  check_images(gzip(idx({2, 30'000, 30'000}, {})), "declares 1800000000 bytes");
  check_images(idx({2, 0xFFFFFFFF, 0xFFFFFFFF}, {}), "past the limit");
  check_images(idx({0xFFFFFFFF, 1, 1}, {}), "4294967295 items");

  write_idx_train(folder);
  const std::string labels = folder.write("t10k-labels-idx1-ubyte", idx({1}, {3}));
  check_refused(folder.path(), folder.path(), "no t10k-images-idx3-ubyte");
  const std::string images = folder.write("t10k-images-idx3-ubyte", whole);
  check_refused(folder.path(), labels, "has 1 labels, but t10k-images-idx3-ubyte has 2 images");
  folder.write("t10k-images-idx3-ubyte", idx({1, 3, 2}, varied(6)));
  check_refused(folder.path(), images, "1x3x2");
  folder.write("t10k-images-idx3-ubyte", idx({1, 2, 3}, varied(6)));
  check_refused(folder.path(), labels, "item 0 has label 3");
  write_idx_train(folder, "letters-");
  check_refused(folder.path(), folder.path(), "more than one IDX set");
}

TEST_CASE("class folders are read in torchvision's order, without the clutter", "[data][host]") {
  const std::string test = GENERATE("test", "val", "Valid");
  const Scratch folder;
  folder.write("set/train/Zebra/10.PNG", grey_dot(1));
  folder.write("set/train/Zebra/9.jpg", grey_dot(2));
  folder.write("set/train/ant/z.png", grey_dot(3));
  folder.write("set/train/ant/deeper/a.JPEG", grey_dot(4));
  folder.write("set/train/猫/ねこ.png", grey_dot(5));
  folder.write("set/" + test + "/猫/1.png", grey_dot(6));
  folder.write("set/train/ant/._z.png", text("resource fork"));
  folder.write("set/train/.thumbnails/a.png", grey_dot(7));
  folder.write("set/train/ant/Thumbs.db", {});
  folder.write("set/train/LICENSE", {});

  const ht::DataSplits splits = ht::open_dataset(folder.path());
  CHECK(splits.format == "image_folder");
  CHECK(splits.train.class_names() == Names{"Zebra", "ant", "猫"});
  CHECK(splits.train.labels() == Labels{0, 0, 1, 1, 2});
  CHECK(pixels_of(splits.train) == Values{1, 2, 3, 4, 5});
  CHECK(splits.test.labels() == Labels{2});
  CHECK(pixels_of(splits.test) == Values{6});
  CHECK_THAT(all_of(splits.warnings), Contains("LICENSE and 1 more") && Contains(".thumbnails and 1 more"));

  folder.write("set/" + test + "/bee/1.png", grey_dot(8));
  check_refused(folder.path(), folder.file("set/" + test + "/bee"), "no class 'bee'");
}

TEST_CASE("the layout of class folders is told apart", "[data][host]") {
  const Scratch folder;
  SECTION("a class may be called train, and a lone subfolder is not a class") {
    folder.write("vehicles/bus/1.png", grey_dot(1));
    folder.write("vehicles/train/1.png", grey_dot(2));
    const ht::DataSplits splits = ht::open_dataset(folder.path());
    CHECK(splits.train.class_names() == Names{"bus", "train"});
    CHECK(splits.test.size() == 0);
  }
  SECTION("val stands in for a test folder without labels") {
    folder.write("train/a/1.png", grey_dot(1));
    folder.write("test/1.png", grey_dot(2));
    folder.write("val/a/1.png", grey_dot(3));
    const ht::DataSplits splits = ht::open_dataset(folder.path());
    CHECK(pixels_of(splits.test) == Values{3});
    CHECK_THAT(all_of(splits.warnings), Contains("ignored " + folder.file("test")));
  }
  SECTION("splits are not mistaken for classes") {
    folder.write("train/1.png", grey_dot(1));
    folder.write("test/1.png", grey_dot(2));
    check_refused(folder.path(), folder.file("train"), "no class folders");
  }
  SECTION("a loop of links ends") {
    folder.write("train/a/1.png", grey_dot(1));
    std::filesystem::create_directory_symlink(".", folder.file("train/a/loop"));
    check_refused(folder.path(), "loop/loop", "loop of links");
  }
  SECTION("links that multiply end") {
    folder.write("train/a/1.png", grey_dot(1));
    for (int level = 0; level < 6; ++level) {
      const std::string next = folder.file(".level" + std::to_string(level + 1));
      std::filesystem::create_directory(next);
      const std::string here = level == 0 ? folder.file("train/a") : folder.file(".level" + std::to_string(level));
      for (int link = 0; link < 20; ++link)
        std::filesystem::create_directory_symlink(next, here + "/" + std::to_string(link));
    }
    CHECK_THROWS_WITH(ht::open_dataset(folder.path()), Contains("folders in a class"));
  }
}

TEST_CASE("the images of a folder share one shape", "[data][host]") {
  const Scratch folder;
  const std::string first = folder.write("train/a/1.png", grey_dot(9));
  folder.write("test/a/1.png", encode(Png{.color = PngColor::Rgb, .values = {1, 2, 3}}));
  const ht::Dataset opened = ht::open_dataset(folder.path()).train;
  CHECK(pixels_of(opened) == Values{9, 9, 9});

  const Bytes wide = encode(Png{.width = 2, .values = {5, 5}});
  check_refused(folder.path(), folder.write("train/a/2.png", wide), "set an image size");
  CHECK(pixels_of(ht::open_dataset(folder.path(), {.image_size = 1}).train) == Values{9, 9, 9, 5, 5, 5});

  folder.write("train/a/1.png", wide);
  CHECK_THROWS_WITH(pixels_of(opened), Contains(first + ": has changed to 1x1x2"));
}

TEST_CASE("every kind of PNG reads as 8-bit grey or RGB", "[data][host]") {
  const auto pair = [](PngColor color, int depth, const Bytes& values, const Bytes& palette = {},
                       const Bytes& alpha = {}) {
    return decode(encode(Png{1, 2, color, depth, values, palette, alpha})).pixels;
  };
  CHECK(pair(PngColor::Grey, 1, {0, 1}) == Values{0, 255});
  CHECK(pair(PngColor::Grey, 4, {1, 14}) == Values{17, 238});
  CHECK(pair(PngColor::Grey, 16, {0x00, 0xFF, 0xFF, 0xFF}) == Values{1, 255});
  CHECK(pair(PngColor::GreyAlpha, 8, {10, 0, 20, 128}) == Values{10, 20});
  CHECK(pair(PngColor::Rgba, 8, {1, 2, 3, 0, 4, 5, 6, 255}) == Values{1, 2, 3, 4, 5, 6});
  CHECK(pair(PngColor::Rgb, 16, {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6}) == Values{1, 2, 3, 4, 5, 6});
  CHECK(pair(PngColor::Palette, 2, {1, 0}, {1, 2, 3, 4, 5, 6}) == Values{4, 5, 6, 1, 2, 3});
  CHECK(pair(PngColor::Palette, 8, {1, 0}, {1, 2, 3, 4, 5, 6}, {0, 9}) == Values{4, 5, 6, 1, 2, 3});
  CHECK(pair(PngColor::Palette, 8, {1, 0}, {7, 7, 7, 200, 200, 200}) == Values{200, 7});
  CHECK(pair(PngColor::Palette, 1, {1, 0}, {7, 7, 7, 200, 200, 200}, {0}) == Values{200, 7});

  const Bytes values = varied(9 * 11 * 3);
  const Decoded interlaced =
      decode(encode(Png{.height = 9, .width = 11, .color = PngColor::Rgb, .values = values, .interlaced = true}));
  CHECK(interlaced.shape == Values{3, 9, 11});
  CHECK(interlaced.pixels == widened(values));
}

TEST_CASE("every kind of JPEG reads as grey or RGB", "[data][host]") {
  const bool progressive = GENERATE(false, true);
  const auto error = [&](JpegColor color, const Bytes& stored, const Bytes& expected) {
    return largest_difference(decode(encode(Jpeg{9, 11, color, stored, progressive})).pixels, widened(expected));
  };
  CHECK(error(JpegColor::Grey, varied(99), varied(99)) <= 2);
  CHECK(error(JpegColor::Rgb, varied(297), varied(297)) <= 4);
  CHECK(error(JpegColor::Cmyk, repeated({255, 100, 0, 204}, 99), repeated({204, 80, 0}, 99)) <= 1);
  CHECK(error(JpegColor::Ycck, repeated({255, 100, 0, 204}, 99), repeated({204, 80, 0}, 99)) <= 2);
}

TEST_CASE("EXIF orientation stands a JPEG upright", "[data][host]") {
  const Bytes stored{0, 50, 100, 150, 200, 250};  // Two rows of three.
  const std::vector<Values> upright{{0, 50, 100, 150, 200, 250}, {100, 50, 0, 250, 200, 150},
                                    {250, 200, 150, 100, 50, 0}, {150, 200, 250, 0, 50, 100},
                                    {0, 150, 50, 200, 100, 250}, {150, 0, 200, 50, 250, 100},
                                    {250, 100, 200, 50, 150, 0}, {100, 250, 50, 200, 0, 150}};
  const auto with = [&](const Bytes& app1) { return decode(encode(Jpeg{2, 3, JpegColor::Grey, stored, false, app1})); };
  const bool big_endian = GENERATE(false, true);
  for (int orientation = 1; orientation <= 8; ++orientation) {
    CAPTURE(orientation);
    const Decoded image = with(exif(orientation, big_endian));
    CHECK(image.shape == (orientation < 5 ? Values{1, 2, 3} : Values{1, 3, 2}));
    CHECK(largest_difference(image.pixels, upright[orientation - 1]) <= 2);
  }
  for (const Bytes& invalid : {exif(9, big_endian), without_last(exif(6, big_endian), 7), text("XMP")}) {
    CHECK(largest_difference(with(invalid).pixels, upright[0]) <= 2);
  }
}

TEST_CASE("broken and oversized images are named, with the cause", "[data][host]") {
  check_image_refused({}, "is empty");
  check_image_refused(text("GIF89a"), "not PNG, JPEG, WebP, TIFF or BMP: it starts with the bytes 47 49 46 38");

  Bytes png = encode(Png{.height = 16, .width = 16, .values = varied(256)});
  for (const std::size_t lost : {std::size_t{1}, png.size() / 2, png.size() - 20}) {
    check_image_refused(without_last(png, lost), "cut short at byte " + std::to_string(png.size() - lost));
  }
  check_image_refused(with_png_size(png, 100'000, 200'000), "200000 wide and 100000 high; the limit");
  check_image_refused(with_png_size(png, 17, 16), "bad PNG");
  png[png.size() / 2] ^= 1;
  check_image_refused(png, "bad PNG");

  Bytes jpeg = encode(Jpeg{16, 16, JpegColor::Grey, varied(256), GENERATE(false, true)});
  for (const std::size_t lost : {std::size_t{40}, jpeg.size() - 30}) {
    check_image_refused(without_last(jpeg, lost), "cut short at byte " + std::to_string(jpeg.size() - lost));
  }
  check_image_refused(joined({without_last(jpeg, 20), {0xFF, 0xD9}}), "premature end of data");
  const Bytes frame{8, 0, 16, 0, 16, 1};  // Depth, height, width and components.
  const auto size = std::search(jpeg.begin(), jpeg.end(), frame.begin(), frame.end()) + 1;
  std::fill_n(size, 4, 0xEA);
  check_image_refused(jpeg, "60138 wide and 60138 high; the limit");
}

TEST_CASE("image_size scales the shorter side and keeps the centre", "[data][host]") {
  const auto resized = [](int height, int width, const Bytes& values, std::int64_t size) {
    return decode(encode(Png{.height = height, .width = width, .values = values}), size).pixels;
  };
  CHECK(resized(2, 4, {1, 2, 3, 4, 5, 6, 7, 8}, 2) == Values{2, 3, 6, 7});
  CHECK(resized(5, 1, {1, 2, 3, 4, 5}, 1) == Values{3});
  // Doubling weighs neighbours 3:1. Halving weighs them 1:3:3:1, less what lies outside.
  CHECK(resized(2, 2, {0, 200, 0, 200}, 4) == widened(repeated({0, 50, 150, 200}, 4)));
  CHECK(resized(4, 4, repeated({0, 70, 140, 210}, 4), 2) == Values{50, 160, 50, 160});
  // Sampling every third column would find only the zeros.
  CHECK(largest_difference(resized(9, 15, repeated({255, 0, 255}, 45), 3), Values(9, 170)) == 0);

  const Bytes colour = encode(Png{7, 13, PngColor::Rgb, 8, repeated({255, 9, 0}, 91)});
  CHECK(decode(colour, 5).pixels == widened(repeated({255, 9, 0}, 25)));
}

TEST_CASE("inspection counts everything and lists every unreadable image", "[data][host]") {
  using Counts = std::vector<std::pair<std::string, std::int64_t>>;
  const Scratch folder;
  SECTION("class folders") {
    folder.write("train/a/1.png", grey_dot(1));
    folder.write("train/b/1.png", encode(Png{.color = PngColor::Rgb, .values = {1, 2, 3}}));
    folder.make_folder("train/c");
    CHECK(ht::detail::inspect_dataset(folder.path()).image_shape == "3x1x1");

    folder.write("train/a/2.png", encode(Png{.width = 2, .values = {5, 5}}));
    const std::string cut = folder.write("train/a/0.png", without_last(grey_dot(1), 15));
    const std::string empty = folder.write("train/b/2.jpg", {});
    const ht::detail::DataReport report = ht::detail::inspect_dataset(folder.path());
    CHECK(report.format == "image_folder");
    CHECK(report.image_shape == "3 channels, mixed sizes");
    REQUIRE(report.splits.size() == 1);
    CHECK(report.splits[0].samples == 5);
    CHECK(report.splits[0].class_counts == Counts{{"a", 3}, {"b", 2}, {"c", 0}});
    CHECK(report.problems.size() == 2);
    CHECK_THAT(all_of(report.problems), Contains(cut) && Contains(empty));
    CHECK_THAT(all_of(report.warnings), Contains("sizes are mixed") && Contains("class 'c'") && Contains("no test"));
  }
  SECTION("IDX") {
    write_idx_train(folder);
    folder.write("t10k-images-idx3-ubyte", idx({1, 2, 3}, varied(6)));
    folder.write("t10k-labels-idx1-ubyte", idx({1}, {2}));
    const ht::detail::DataReport report = ht::detail::inspect_dataset(folder.path());
    CHECK(report.image_shape == "1x2x3");
    REQUIRE(report.splits.size() == 2);
    CHECK(report.splits[1].name == "test");
    CHECK(report.splits[1].class_counts == Counts{{"0", 0}, {"1", 0}, {"2", 1}});
    const std::string file = folder.write("t10k-labels-idx1-ubyte", {});
    CHECK_THROWS_WITH(ht::detail::inspect_dataset(folder.path()), Contains(file));
  }
}
