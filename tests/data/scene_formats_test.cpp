#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <filesystem>

#include "data/opening/inspect.h"
#include "data/sources/scene.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

using detail::Scene;
using detail::SceneObject;
using namespace samples;

const std::vector<Scene>& scenes_of(const Dataset& dataset) { return detail::SceneSource::of(dataset)->scenes(); }

std::vector<double> numbers_of(const SceneObject& object) {
  const auto& [left, top, width, height] = object.box;
  return {static_cast<double>(object.label), left, top, width, height, object.area, object.is_crowd ? 1.0 : 0.0};
}

Bytes blank(int height, int width) {
  return encode(Png{.height = height, .width = width, .values = Bytes(height * width)});
}

/// One image of 3 x 4, with one annotation that has these members.
std::string small_file(const std::string& members) {
  return R"({"images": [{"id": 1, "file_name": "a.png", "height": 3, "width": 4}],
             "categories": [{"id": 5, "name": "cat"}], "annotations": [{"id": 77, )" +
         members + "}]}";
}

DataSplits open_text(const std::string& json) {
  const Scratch folder;
  folder.write("a.png", blank(3, 4));
  folder.write("labels.json", text(json));
  return open_dataset(folder.path());
}

const std::string kPlainMembers = R"("image_id": 1, "category_id": 5, "bbox": [0, 1, 2, 2])";

}  // namespace

TEST_CASE("COCO's polygons and both forms of runs give pycocotools' masks", "[data][scenes][host]") {
  const Scratch folder;
  write_coco(folder, "instances.json", "images/");
  const DataSplits data = open_dataset(folder.path());
  REQUIRE(data.format == "coco");
  REQUIRE(data.train.has_objects());
  REQUIRE(data.train.class_names() == Names{"background", "kind 2", "kind 7", "kind 8", "kind 90"});
  REQUIRE(data.warnings == Names{"there is no test split", "no training objects in class 'kind 90'"});
  Names masks;
  for (const Scene& scene : scenes_of(data.train)) {
    for (const SceneObject& object : scene.objects) {
      masks.push_back(detail::lengths_to_text(object.mask(scene.shape).lengths(scene.shape.pixels())));
    }
  }
  REQUIRE(masks == nlohmann::json::parse(coco_text("masks")).get<Names>());
  REQUIRE(scenes_of(data.train).back().objects.empty());

  const detail::SplitReport report = detail::inspect_dataset(folder.path()).splits.at(0);
  REQUIRE(report.crowds == 5);
  REQUIRE(report.class_counts[0].second + report.class_counts[1].second + report.class_counts[2].second == 40);
}

TEST_CASE("COCO is found in the layouts that people have", "[data][scenes][host]") {
  const Names layout =
      GENERATE(Names{"coco/annotations/instances_train2017.json", "coco/train2017/",
                     "coco/annotations/instances_val2017.json", "coco/val2017/"},
               Names{"annotations/instances_train2017.json", "images/train2017/", "annotations/instances_val2017.json",
                     "images/val2017/"},
               Names{"train/_annotations.coco.json", "train/", "valid/_annotations.coco.json", "valid/"},
               Names{"latest_train.json", "images/", "latest_val.json", "images/"});
  CAPTURE(layout);
  const Scratch folder;
  write_coco(folder, layout[0], layout[1]);
  write_coco(folder, layout[2], layout[3]);
  const std::string beside = std::filesystem::path(layout[0]).parent_path();
  folder.write(beside + "/captions_train2017.json", text(coco_text("annotations")));
  folder.write(beside + "/notes.json", text(R"({"images": 8})"));
  const DataSplits data = open_dataset(folder.path());
  REQUIRE(data.test_name == "val");
  REQUIRE(scenes_of(data.train).at(0).path == folder.file(layout[1] + "3.png"));
  REQUIRE(scenes_of(data.test).at(7).path == folder.file(layout[3] + "100.png"));
}

TEST_CASE("COCO files read alike however they were exported", "[data][scenes][host]") {
  const std::string json = GENERATE(
      "\xEF\xBB\xBF" + small_file(kPlainMembers + ",\r\n\"segmentation\": [[0, 1, 2, 1, 2, 3, 0, 3]]") + "\r\n",
      small_file(R"("image_id": "1", "category_id": 5.0, "bbox": [0, 1, 2, 2], "iscrowd": false, "area": null,
                    "segmentation": [0, 1, 2, 1, 2, 3, 0, 3], "attributes": {"images": [{}]})"),
      R"({"annotations": [{"segmentation": {"size": [3, 4], "counts": [1, 2, 1, 2, 6]}, )" + kPlainMembers +
          R"(}], "licenses": [1], "images": [{"id": 1, "file_name": "C:\\photos\\a.png"}],
             "categories": [{"id": 5, "name": "cat"}]})");
  CAPTURE(json);
  const DataSplits data = open_text(json);
  const Scene& scene = scenes_of(data.train).at(0);
  REQUIRE(numbers_of(scene.objects.at(0)) == std::vector<double>{1, 0, 1, 2, 2, 4, 0});
  REQUIRE(scene.objects[0].mask(scene.shape).lengths(12) == std::vector<std::int64_t>{1, 2, 1, 2, 6});
}

TEST_CASE("A bad COCO file is refused with the place and the cause", "[data][scenes][host]") {
  const auto refuses = [](const std::string& json, Names parts) {
    CAPTURE(json.substr(0, 400));
    parts.emplace_back("labels.json");
    throws_with([&] { open_text(json); }, parts);
  };
  const auto with_outline = [](const std::string& outline) {
    return small_file(kPlainMembers + ", \"segmentation\": " + outline);
  };
  refuses(small_file(R"("image_id": 1, "category_id": 5)"), {"annotations[0] (id 77)", "no \"bbox\""});
  refuses(small_file(R"("image_id": 1, "category_id": 5, "bbox": [1, 2, 3])"), {"[1,2,3]", "width and height"});
  refuses(small_file(R"("image_id": 1.5)"), {"\"image_id\" is 1.5"});
  refuses(small_file(R"("image_id": 2, "category_id": 5, "bbox": [0, 0, 1, 1])"), {"image 2", "not listed"});
  refuses(small_file(R"("image_id": 1, "category_id": 6, "bbox": [0, 0, 1, 1])"), {"category 6", "not listed"});
  refuses(with_outline("[[0, 1, 2]]"), {"3 coordinates"});
  refuses(with_outline("[[0, 0, 1e9, 0, 0, 1]]"), {"limit"});
  std::string zigzag = "[[0, 0";
  for (int turn = 0; turn < 30; ++turn) zigzag += ", 100000, 1, 0, 2";
  refuses(with_outline(zigzag + "]]"), {"pixels long", "limit"});
  refuses("", {"is empty"});
  refuses(with_outline(R"({"size": [3, 4], "counts": [1, 2]})"), {"3 of 12 pixels"});
  refuses(with_outline(R"({"size": [3, 4], "counts": [1, 20]})"), {"run 1", "11 pixels are left"});
  refuses(with_outline(R"({"size": [3, 4], "counts": "1 2"})"), {"character 1"});
  refuses(with_outline(R"({"size": [3, 4], "counts": "1o"})"), {"inside a number"});
  refuses(with_outline(R"({"size": [4, 3], "counts": [12]})"), {"3 wide and 4 high"});
  refuses(with_outline(std::string(100'000, '[')), {"nests deeper"});
  refuses(small_file(kPlainMembers).substr(0, 100), {"line 2"});
  refuses(R"({"images": [{"id": 1, "file_name": "a.png"}]})", {"no list \"annotations\""});
  refuses(R"({"images": [{"id": 1, "file_name": "a.png"}, {"id": 1, "file_name": "b.png"}]})",
          {"images[1]", "same id"});
  std::string wide = "\xFF\xFE";
  for (const char letter : small_file(kPlainMembers)) wide += std::string{letter, '\0'};
  refuses(wide, {"UTF-16"});
}

TEST_CASE("Masks that would take gigabytes for one image are refused", "[data][scenes][host]") {
  const Scratch folder;
  folder.write("a.png", with_png_size(blank(3, 4), 16'000, 16'000));
  nlohmann::json file{{"images", {{{"id", 1}, {"file_name", "a.png"}}}},
                      {"categories", {{{"id", 5}, {"name", "cat"}}}}};
  for (int id = 0; id < 100; ++id) {
    file["annotations"].push_back(nlohmann::json::parse(
        fmt::format(R"({{"id": {}, "segmentation": [[0, 1, 2, 1, 2, 3]], {}}})", id, kPlainMembers)));
  }
  folder.write("labels.json", text(file.dump()));
  const Dataset data = open_dataset(folder.path()).train;
  throws_with([&] { SceneLoader(data, {}); }, {"a.png", "100 objects", "limit"});
}

TEST_CASE("COCO's images must exist, with the size that the file says", "[data][scenes][host]") {
  const Scratch folder;
  write_coco(folder, "labels.json", "");
  std::filesystem::remove(folder.file("9.png"));
  folder.write("11.png", blank(kCocoWidth, kCocoHeight));
  throws_with([&] { open_dataset(folder.path()); }, {"lists the image 9.png"});
  const Names problems = detail::inspect_dataset(folder.path()).problems;
  REQUIRE(problems.size() == 2);
  REQUIRE_THAT(problems[1], Contains("11.png: is 120 wide and 150 high"));
}

TEST_CASE("A box without an area is named, and kept for scoring (B6)", "[data][scenes][host]") {
  const DataSplits data =
      open_text(small_file(R"("image_id": 1, "category_id": 5, "bbox": [1, 1, 0, 2]}, {)" + kPlainMembers));
  REQUIRE_THAT(data.warnings.at(1), Contains("[1, 1, 0, 2] of ") && Contains("a.png"));
  REQUIRE(scenes_of(data.train).at(0).objects.size() == 2);
}

TEST_CASE("Cityscapes' instances come in eight classes, with groups as crowds", "[data][scenes][host]") {
  const Scratch folder;
  Png ids{.height = 2, .width = 4, .depth = 16};
  // Road, two cars, a group of persons, a caravan, and a bicycle.
  for (const int id : {7, 26000, 26000, 26001, 24, 26000, 29000, 33002}) {
    ids.values.insert(ids.values.end(), {static_cast<std::uint8_t>(id >> 8), static_cast<std::uint8_t>(id)});
  }
  folder.write("leftImg8bit/train/ulm/ulm_1_leftImg8bit.png", blank(2, 4));
  folder.write("gtFine/train/ulm/ulm_1_gtFine_instanceIds.png", encode(ids));
  const DataSplits data = open_dataset(folder.path(), {.objects = true});
  REQUIRE(data.train.class_names() ==
          Names{"background", "person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"});
  std::vector<std::vector<double>> objects;
  for (const SceneObject& object : scenes_of(data.train).at(0).objects) objects.push_back(numbers_of(object));
  REQUIRE(objects == std::vector<std::vector<double>>{
                         {1, 0, 1, 1, 1, 1, 1}, {3, 1, 0, 2, 2, 3, 0}, {3, 3, 0, 1, 1, 1, 0}, {8, 3, 1, 1, 1, 1, 0}});
}

TEST_CASE("Folders of masks number their objects, and Penn-Fudan holds out every third", "[data][scenes][host]") {
  const Bytes mask = encode(Png{.height = 1, .width = 4, .values = {0, 9, 255, 9}});
  const Scratch penn;
  for (int i = 0; i < 170; ++i) {
    penn.write(fmt::format("PNGImages/{:03}.png", i), blank(1, 4));
    penn.write(fmt::format("PedMasks/{:03}_mask.png", i), mask);
  }
  const DataSplits data = open_dataset(penn.path());
  REQUIRE(data.warnings.empty());
  REQUIRE(data.train.size() == 120);
  REQUIRE(scenes_of(data.test).size() == 50);
  REQUIRE(scenes_of(data.test).back().path == penn.file("PNGImages/147.png"));
  REQUIRE(scenes_of(data.train).at(0).objects.size() == 2);

  const Scratch plain;
  plain.write("images/a.png", blank(1, 4));
  plain.write("masks/a.png", mask);
  REQUIRE(open_dataset(plain.path(), {.classes = 10}).train.has_masks());
  const DataSplits numbered = open_dataset(plain.path(), {.void_label = 255, .objects = true});
  REQUIRE(scenes_of(numbered.train).at(0).objects.size() == 1);
  REQUIRE(numbers_of(scenes_of(numbered.train)[0].objects[0]) == std::vector<double>{1, 1, 0, 3, 1, 2, 0});
  plain.write("images/b.png", blank(1, 4));
  throws_with([&] { open_dataset(plain.path(), {.objects = true}); }, {"b.png", "has no mask"});
}

}  // namespace halftone::test
