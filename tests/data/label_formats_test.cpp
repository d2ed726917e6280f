// What the labels of VOC, YOLO and tables come out as. label_layouts_test.cpp has their layouts and their errors.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "data/sources/scene.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

using Numbers = std::vector<double>;

/// The label and the box of each object, and with `masks` its pixels' runs.
Numbers objects_of(const Dataset& set, bool masks = false) {
  std::map<std::string, const detail::Scene*> by_path;
  for (const detail::Scene& scene : detail::SceneSource::of(set)->scenes()) by_path[scene.path] = &scene;
  Numbers numbers;
  for (const auto& [path, scene] : by_path) {
    for (const detail::SceneObject& each : scene->objects) {
      const auto& [left, top, width, height] = each.box;
      numbers.insert(numbers.end(), {static_cast<double>(each.label), left, top, width, height});
      if (!masks) continue;
      for (const int64_t run : each.mask(scene->shape).lengths(scene->shape.pixels())) numbers.push_back(run);
    }
  }
  return numbers;
}

std::string voc_object(const std::string& name, double left, double top, double right, double bottom) {
  return fmt::format(
      "<object><part><name>paw</name></part><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
      "<ymax>{}</ymax></bndbox></object>",
      name, left, top, right, bottom);
}

samples::Bytes grey_png(int height, int width, samples::Bytes values = {}) {
  values.resize(height * width);
  return encode(samples::Png{.height = height, .width = width, .values = values});
}

}  // namespace

TEST_CASE("The same objects as COCO, VOC and YOLO give the same boxes (F1, F2)", "[data][scenes][host]") {
  using samples::text;
  const samples::Scratch folder;
  const std::vector<Numbers> boxes{{1, 0, 0, 37, 23}, {2, 36, 22, 1, 1}, {1, 4.5, 3.25, 10, 7.5}, {2, 9, 1, 20, 3}};
  nlohmann::json coco = nlohmann::json::parse(R"({"images": [{"id": 1, "file_name": "a.png"}],
      "categories": [{"id": 3, "name": "cat"}, {"id": 6, "name": "dog"}]})");
  std::string voc;
  std::string yolo;
  Numbers expected;
  for (const Numbers& each : boxes) {
    const auto [label, x, y, w, h] = std::tuple(each[0], each[1], each[2], each[3], each[4]);
    coco["annotations"].push_back({{"image_id", 1}, {"category_id", 3 * label}, {"bbox", {x, y, w, h}}});
    voc += voc_object(label == 1 ? "cat" : "dog", x + 1, y + 1, x + w, y + h);
    yolo +=
        fmt::format("{} {:.6f} {:.6f} {:.6f} {:.6f}\n", label - 1, (x + w / 2) / 37, (y + h / 2) / 23, w / 37, h / 23);
    expected.insert(expected.end(), each.begin(), each.end());
  }
  folder.write("coco/labels.json", text(coco.dump()));
  folder.write("voc/Annotations/a.xml", text("<annotation>" + voc + "</annotation>"));
  folder.write("yolo/labels/a.txt", text(yolo));
  folder.write("yolo/data.yaml", text("train: images\nnames: {1: dog, 0: cat}"));
  for (const std::string format : {"coco", "voc", "yolo"}) {
    folder.write(format + "/images/a.png", grey_png(23, 37));
    const DataSplits data = open_dataset(folder.file(format));
    REQUIRE(data.format == format);
    REQUIRE(data.train.class_names() == Names{"background", "cat", "dog"});
    require_values(tensor(objects_of(data.train)), expected, {0, 1e-4});
  }
  // A 0, or decimals in every box, show that a tool counts from 0.
  folder.write("voc/Annotations/a.xml", text("<annotation>" + voc_object("cat", 0, 2, 5, 6) + "</annotation>"));
  REQUIRE(objects_of(open_dataset(folder.file("voc")).train) == Numbers{1, 0, 2, 5, 4});
  folder.write("voc/Annotations/a.xml", text("<annotation>" + voc_object("cat", 1.5, 2, 5, 6) + "</annotation>"));
  REQUIRE(objects_of(open_dataset(folder.file("voc")).train) == Numbers{1, 1.5, 2, 3.5, 4});
}

TEST_CASE("Polygons, runs and VOC's masks give the same objects, without boxes too (F5)", "[data][scenes][host]") {
  using samples::text;
  const samples::Scratch folder;
  const std::string start = R"({"images": [{"id": "im1", "file_name": "a.png"}],
      "categories": [{"id": "c", "name": "cat"}], "annotations": [{"image_id": "im1", "category_id": "c", )";
  folder.write("polygon/labels.json", text(start + R"("segmentation": [[1, 1, 3, 1, 3, 3, 1, 3]]}]})"));
  folder.write("runs/labels.json",
               text(start + R"("bbox": [], "segmentation": {"size": [3, 4], "counts": [4, 2, 1, 2, 3]}}]})"));
  folder.write("yolo/labels/a.txt", text("0 .25 .333333333 .75 .333333333 .75 1 .25 1"));
  const samples::Bytes mask = grey_png(3, 4, {255, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0});
  folder.write("voc/Annotations/a.xml", text("<annotation>" + voc_object("cat", 2, 2, 3, 3) + "</annotation>"));
  folder.write("voc/SegmentationObject/a.png", mask);
  folder.write("classed/SegmentationClass/a.png", mask);
  // The second of VOC's colours.
  samples::Png painted{.height = 3, .width = 4, .color = samples::PngColor::Rgb, .values = samples::Bytes(36)};
  for (const int pixel : {5, 6, 9, 10}) painted.values[3 * pixel + 1] = 128;
  folder.write("classed/SegmentationObject/a.png", encode(painted));
  for (const std::string name : {"polygon", "runs", "yolo", "voc", "classed"}) {
    INFO(name);
    folder.write(name + "/images/a.png", grey_png(3, 4));
    const Dataset set = open_dataset(folder.file(name), {.instance_masks = true}).train;
    require_values(tensor(objects_of(set, true)), {1, 1, 1, 2, 2, 4, 2, 1, 2, 3}, {0, 1e-6});
    REQUIRE(detail::SceneSource::of(set)->scenes()[0].objects[0].area == Approx(4));
  }
}

TEST_CASE("A table gives each image its class, its classes or its numbers", "[data][host]") {
  const samples::Scratch folder;
  folder.write("a.png",
               encode(samples::Png{.width = 2, .color = samples::PngColor::Rgb, .values = {1, 2, 3, 4, 5, 6}}));
  folder.write("images/b.png", grey_png(1, 2, {7, 8}));
  const auto reads = [&](const std::string& table, const Names& names, const Numbers& targets,
                         const DatasetOptions& options = {}) {
    INFO(table);
    const Dataset set = open_dataset(folder.write("labels.csv", samples::text(table)), options).train;
    REQUIRE(set.class_names() == names);
    const std::vector<Tensor> batch = DataLoader(set, {.batch_size = 2}).tensors(0, 0);
    require_values(batch[0] * 255, {7, 8, 7, 8, 7, 8, 1, 4, 2, 5, 3, 6}, 1e-6);
    require_values(batch[1], targets);
  };
  reads("b.png,\"tench, \"\"Tinca\"\"\"\na.png,cat", {"cat", "tench, \"Tinca\""}, {1, 0});
  reads(",id,label\n0,B,10.0\n1,a,9.0", {"9", "10"}, {1, 0});
  reads("file,dog,cat\nb.png,0,1\na.png,TRUE,FALSE", {"dog", "cat"}, {1, 0}, {.label_kind = LabelKind::Class});
  reads("file,dog,cat\nb.png,1,1\na.png,0,0", {"dog", "cat"}, {1, 1, 0, 0});
  reads("file,label\nb.png,y; old x\na.png,", {"old x", "y"}, {1, 1, 0, 0});
  reads("file,label\nb.png,y\na.png,y\nb.png,old x", {"old x", "y"}, {1, 1, 0, 1});
  reads("file,label\nb.png,\"['y', 'old x']\"\na.png,[]", {"old x", "y"}, {1, 1, 0, 0});
  reads("file,tags\nb.png,y x\na.png,x", {"x", "y"}, {1, 1, 1, 0}, {.label_kind = LabelKind::MultiLabel});
  reads("file;x;y\nb.png;1,250;-2\na.png;3e2;4", {"x", "y"}, {1.25, -2, 300, 4});
  reads("file,x,who,y\nb.png,1,p,2\na.png,3,q,4", {"y", "x"}, {2, 1, 4, 3}, {.label_columns = {"Y", "x"}});
  reads("file,age\nb.png,30\na.png,4", {"age"}, {30, 4}, {.label_kind = LabelKind::Numbers});
}

}  // namespace halftone::test
