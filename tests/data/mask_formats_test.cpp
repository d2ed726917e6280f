#include <filesystem>

#include "data/opening/inspect.h"
#include "tests/data/sample_files.h"

namespace ht = halftone;
using namespace samples;
using ht::test::throws_with;

namespace {

using Values = std::vector<int>;

Bytes row_of(const Bytes& values) { return encode(Png{.width = static_cast<int>(values.size()), .values = values}); }

Values masks_of(const ht::Dataset& dataset) {
  return ht::DataLoader(dataset, {.batch_size = dataset.size()}).batch(0, 0).labels.to_vector<int>();
}

/// A grey image of one row, and a mask with those values.
void write_pair(const Scratch& folder, const std::string& image, const std::string& mask, const Bytes& labels) {
  folder.write(image, row_of(Bytes(labels.size(), 90)));
  folder.write(mask, row_of(labels));
}

void write_city(const Scratch& folder, const std::string& split, const std::string& kind, const Bytes& labels) {
  const std::string name = split + "/ulm/ulm_000001_000019_";
  write_pair(folder, "sets/city/leftImg8bit/" + name + "leftImg8bit.png",
             "sets/city/gtFine/" + name + "gtFine_" + kind + ".png", labels);
}

}  // namespace

TEST_CASE("L6: Cityscapes ids become train ids, and resizing makes no new ones", "[data][device]") {
  const Scratch folder;
  write_city(folder, "train", "labelIds", {0, 7, 8, 26, 33});
  write_city(folder, "val", "labelTrainIds", {18, 255, 7, 8, 0});
  write_city(folder, "test", "labelIds", {0, 1, 2, 3, 3});
  const ht::DataSplits data = ht::open_dataset(folder.file(GENERATE("sets/city", "sets", "")));
  CHECK(data.format == "cityscapes");
  CHECK(data.test_name == "val");
  CHECK(data.warnings.empty());
  CHECK(masks_of(data.train) == Values{255, 0, 1, 13, 18});
  CHECK(masks_of(data.test) == Values{18, 255, 7, 8, 0});
  REQUIRE(data.train.class_names().size() == 19);
  CHECK(data.train.class_names()[13] == "car");

  ht::DataLoader scaled(data.train,
                        {.flip = true, .crop = {.height = 4, .width = 20, .min_scale = 0.5, .max_scale = 4}});
  std::set<int> seen;
  for (int epoch = 0; epoch < 20; ++epoch) {
    for (const int label : scaled.batch(epoch, 0).labels.to_vector<int>()) seen.insert(label);
  }
  CHECK(seen == std::set{0, 1, 13, 18, 255});
}

TEST_CASE("an incomplete Cityscapes says what it lacks", "[data][host]") {
  const Scratch folder;
  write_city(folder, "train", "color", {7, 7});
  const auto open = [&] { masks_of(ht::open_dataset(folder.path()).train); };
  throws_with(open, {"ulm_000001_000019_leftImg8bit.png", "ulm_000001_000019_gtFine_labelIds.png is missing"});
  write_city(folder, "train", "labelIds", {7, 34});
  throws_with(open, {"gtFine_labelIds.png", "label 34", "column 1"});
  throws_with([&] { ht::open_dataset(folder.file("sets/city/leftImg8bit")); }, {"one part of Cityscapes"});
  throws_with([&] { ht::open_dataset(folder.path(), {.classes = 5}); }, {"classes of its own"});

  write_city(folder, "train", "labelIds", {7, 8});
  std::filesystem::rename(folder.file("sets/city/gtFine"), folder.file("sets/city/other"));
  throws_with(open, {"gtFine_trainvaltest.zip"});
  folder.make_folder("sets/city/gtFine_trainvaltest");
  std::filesystem::rename(folder.file("sets/city/other"), folder.file("sets/city/gtFine_trainvaltest/gtFine"));
  CHECK(masks_of(ht::open_dataset(folder.path()).train) == Values{0, 1});
}

TEST_CASE("every layout of mask folders is found", "[data][host]") {
  const Names folders =
      GENERATE(Names{"train", "trainannot", "val", "valannot"},
               Names{"train/images", "train/masks", "valid/images", "valid/masks"},
               Names{"images/training", "annotations/training", "images/validation", "annotations/validation"});
  const Scratch folder;
  write_pair(folder, folders[0] + "/a.png", folders[1] + "/a.png", {0, 2, 255});
  write_pair(folder, folders[0] + "/b.jpg", folders[1] + "/b_mask.png", {1, 1, 0});
  write_pair(folder, folders[2] + "/c.png", folders[3] + "/c.png", {2, 1});
  const ht::DataSplits data = ht::open_dataset(folder.path());
  CHECK(data.format == "mask_folder");
  CHECK(data.warnings.empty());
  CHECK(data.train.has_masks());
  CHECK(data.train.channels() == 3);
  CHECK(data.train.class_names() == Names{"0", "1", "2"});
  CHECK(masks_of(data.train) == Values{0, 2, 255, 1, 1, 0});
  CHECK(masks_of(data.test) == Values{2, 1});
}

TEST_CASE("the classes and the void label come from the options, a file or the masks", "[data][host]") {
  const Scratch folder;
  SECTION("CamVid") {
    write_pair(folder, "train/a.png", "trainannot/a.png", {0, 10, 11});
    write_pair(folder, "val/b.png", "valannot/b.png", {1});
    write_pair(folder, "test/c.png", "testannot/c.png", {11, 3});
    const ht::DataSplits data = ht::open_dataset(folder.path());
    CHECK(data.train.class_names().size() == 11);
    CHECK(data.train.class_names()[3] == "road");
    CHECK(masks_of(data.train) == Values{0, 10, 255});
    CHECK(masks_of(data.test) == Values{255, 3});
    CHECK(masks_of(ht::open_dataset(folder.path(), {.classes = 12}).train) == Values{0, 10, 11});
  }
  SECTION("black and white") {
    write_pair(folder, "images/a.png", "masks/a.png", {0, 255});
    const ht::DataSplits data = ht::open_dataset(folder.path());
    CHECK(masks_of(data.train) == Values{0, 1});
    CHECK_THAT(data.warnings.back(), Contains("255 is read as class 1"));
    CHECK(masks_of(ht::open_dataset(folder.path(), {.void_label = 255}).train) == Values{0, 255});
  }
  SECTION("a lone large value") {
    write_pair(folder, "images/a.png", "masks/a.png", {0, 1, 1});
    write_pair(folder, "images/b.png", "masks/b.png", {0, 99, 2});
    throws_with([&] { ht::open_dataset(folder.path()); }, {"masks/b.png", "label 99"});
    const ht::Dataset set = ht::open_dataset(folder.path(), {.void_label = 99}).train;
    CHECK(set.class_names().size() == 3);
    CHECK(masks_of(set) == Values{0, 1, 1, 0, 255, 2});

    folder.write("classes.txt", text("sea\nland\n"));
    const ht::Dataset named = ht::open_dataset(folder.path(), {.void_label = 99}).train;
    CHECK(named.class_names() == Names{"sea", "land"});
    throws_with([&] { masks_of(named); }, {"masks/b.png", "label 2", "0 to 1"});
    throws_with([&] { ht::open_dataset(folder.path(), {.classes = 3}); }, {"classes.txt", "2 names"});
  }
}

TEST_CASE("masks are read as they are stored, not as they look", "[data][host]") {
  const Png mask = GENERATE(
      Png{.width = 3, .color = PngColor::Palette, .values = {2, 0, 1}, .palette = {9, 0, 0, 0, 128, 0, 7, 7, 200}},
      Png{.width = 3,
          .color = PngColor::Palette,
          .depth = 2,
          .values = {2, 0, 1},
          .palette = {9, 9, 9, 5, 5, 5, 0, 0, 0},
          .palette_alpha = {0}},
      Png{.width = 3, .depth = 4, .values = {2, 0, 1}, .interlaced = true},
      Png{.width = 3, .depth = 16, .values = {0, 2, 0, 0, 0, 1}},
      Png{.width = 3, .color = PngColor::Rgba, .values = {2, 2, 2, 255, 0, 0, 0, 255, 1, 1, 1, 9}});
  const Scratch folder;
  folder.write("images/a.png", row_of({1, 2, 3}));
  folder.write("masks/a.png", encode(mask));
  CHECK(masks_of(ht::open_dataset(folder.path()).train) == Values{2, 0, 1});
}

TEST_CASE("a bad mask is an error that names it, and a check lists them all", "[data][host]") {
  const Scratch folder;
  write_pair(folder, "images/good.png", "masks/good.png", {1, 0, 1, 255});
  const std::vector<std::tuple<std::string, Bytes, std::string>> faults{
      {"e.png", encode(Png{.depth = 16, .values = {1, 44}}), "label 300"},
      {"d.jpg", encode(Jpeg{.values = Bytes(64, 1)}), "must be a PNG"},
      {"c.png", encode(Png{.color = PngColor::Rgb, .values = {128, 64, 128}}), "colour picture"},
      {"b.png", row_of({0, 1}), "2 wide and 1 high"},
      {"a.png", {}, "is missing"}};
  // Each comes before the others in the set, and so is the one reported.
  for (const auto& [name, mask, cause] : faults) {
    folder.write("images/" + name, grey_dot(7));
    if (!mask.empty()) folder.write("masks/" + name, mask);
    throws_with([&] { masks_of(ht::open_dataset(folder.path()).train); }, {"masks/" + name, cause});
  }

  const ht::detail::DataReport report = ht::detail::inspect_dataset(folder.path());
  CHECK(report.problems.size() == faults.size());
  REQUIRE(report.splits.size() == 1);
  CHECK(report.splits[0].samples == 6);
  CHECK(report.splits[0].class_counts == std::vector<std::pair<std::string, std::int64_t>>{{"0", 1}, {"1", 2}});
  CHECK(report.splits[0].ignored_pixels == 1);
}

TEST_CASE("a file that breaks under a streaming loader fails its own batch only", "[data][device]") {
  const Scratch folder;
  for (const std::string name : {"a.png", "b.png", "c.png"})
    write_pair(folder, "images/" + name, "masks/" + name, {0, 1});
  const ht::Dataset set = ht::open_dataset(folder.path()).train;
  const std::int64_t cache_bytes = GENERATE(0, 8, 1000);
  ht::DataLoader loader(set, {.resident_bytes = 0, .cache_bytes = cache_bytes});
  for (const ht::Batch& batch : loader) CHECK(batch.labels.to_vector<int>() == Values{0, 1});

  // A frame takes 8 bytes, and those that the cache holds are not read again.
  for (const std::string name : {"a.png", "b.png", "c.png"}) folder.write("masks/" + name, row_of({0, 1, 1}));
  std::int64_t kept = 0;
  for (int index = 0; index < 3; ++index) {
    try {
      kept += loader.batch(1, index).labels.to_vector<int>() == Values{0, 1} ? 1 : 0;
    } catch (const ht::Error& error) {
      CHECK_THAT(error.what(), Contains(std::string(1, 'a' + index) + ".png: has changed"));
    }
  }
  CHECK(kept == std::min<std::int64_t>(cache_bytes / 8, 3));
}

TEST_CASE("a batch of mixed sizes is padded with ignored pixels", "[data][device]") {
  const Scratch folder;
  write_pair(folder, "images/a.png", "masks/a.png", {1, 0, 1});
  folder.write("images/b.png", encode(Png{.height = 2, .values = {51, 102}}));
  folder.write("masks/b.png", encode(Png{.height = 2, .values = {0, 1}}));
  const ht::Dataset set = ht::open_dataset(folder.path()).train;
  CHECK(set.height() == 0);
  const auto [images, labels] = ht::DataLoader(set, {.batch_size = 2, .resident_bytes = GENERATE(0, 1000)}).batch(0, 0);
  CHECK(labels.to_vector<int>() == Values{1, 0, 1, 255, 255, 255, 0, 255, 255, 1, 255, 255});
  ht::test::require_values(images.select(0, 1).select(0, 2), {0.2, 0, 0, 0.4, 0, 0}, 1e-6);
  CHECK(ht::measure_normalization(set).mean[1] == Approx((3 * 90 + 51 + 102) / 5.0 / 255));
}
