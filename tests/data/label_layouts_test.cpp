// Sets with label files: their layouts, the ways that people save them, and their errors.
#include <fmt/core.h>

#include <sstream>

#include "data/opening/inspect.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

const std::string kCafeBox = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>";
const std::string kCafeXml =
    "<annotation>\n<size><width>4</width><height>4</height></size>\n<object><name>café</name>" + kCafeBox +
    "</object>\n</annotation>\n";
const std::string kYoloLine = "0 0.5 0.5 0.5 0.5\n";

std::string swapped(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string in_latin1(const std::string& text) { return swapped(text, "é", "\xE9"); }

std::string in_utf16(const std::string& text) {
  std::string wide = "\xFF\xFE";
  for (const char letter : in_latin1(text)) wide += std::string{letter, '\0'};
  return wide;
}

/// The text with a byte-order mark, other line ends and blank lines, and then the `others`.
Names saved_otherwise(const std::string& text, Names others = {}) {
  others.push_back("\xEF\xBB\xBF" + text);
  for (const char* end : {"\r\n", "\r", "\n\n"}) others.push_back(swapped(text, "\n", end));
  return others;
}

/// Four such rows of four pixels, which are grey or RGB.
std::string png_of_rows(const samples::Bytes& row) {
  const samples::PngColor color = row.size() == 4 ? samples::PngColor::Grey : samples::PngColor::Rgb;
  const samples::Bytes png = encode(samples::Png{4, 4, color, 8, samples::joined({row, row, row, row})});
  return {png.begin(), png.end()};
}

std::string coco_listing(const Names& images, const std::string& members = "") {
  std::string listed;
  std::string objects;
  for (std::size_t id = 0; id < images.size(); ++id) {
    const char* comma = id == 0 ? "" : ",";
    listed += fmt::format(R"({}{{"id": {}, "file_name": "{}"}})", comma, id, images[id]);
    objects += fmt::format(R"({}{{"image_id": {}, "category_id": 1, "bbox": [1, 1, 2, 2]{}}})", comma, id, members);
  }
  return fmt::format(R"({{"images": [{}], "annotations": [{}], "categories": [{{"id": 1, "name": "café"}}]}})", listed,
                     objects);
}

class LabelledSet {
 public:
  /// Each word of `names` is a blank image, or a label file with one object. `files` gives others their contents.
  explicit LabelledSet(const std::string& names, const std::map<std::string, std::string>& files = {}) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      const bool is_xml = name.ends_with(".xml");
      folder_.write(name, samples::text(is_xml                   ? kCafeXml
                                        : name.ends_with(".txt") ? kYoloLine
                                                                 : png_of_rows({0, 0, 0, 0})));
    }
    for (const auto& [name, contents] : files) folder_.write(name, samples::text(contents));
  }

  std::string path(const std::string& name = "") const { return name.empty() ? folder_.path() : folder_.file(name); }

  /// `expected` is the format, and each split with the classes that it has, as in "voc train cat=2 val cat=1".
  void reads(const std::string& expected, const Names& warnings = {}, const std::string& given = "",
             const DatasetOptions& options = {}) const {
    const detail::DataReport report = detail::inspect_dataset(path(given), options);
    std::string found = report.format;
    for (const detail::SplitReport& split : report.splits) {
      found += " " + split.name;
      for (const auto& [name, count] : split.class_counts) found += count > 0 ? fmt::format(" {}={}", name, count) : "";
    }
    for (const std::string& problem : report.problems) found += " " + problem;
    REQUIRE(found == expected);
    const std::string all = std::accumulate(report.warnings.begin(), report.warnings.end(), std::string());
    for (const std::string& warning : warnings) REQUIRE_THAT(all, Contains(warning));
  }

  void refuses(const Names& causes, const DatasetOptions& options = {}, Caller caller = Caller::current()) const {
    throws_with([&] { open_dataset(path(), options); }, causes, caller);
  }

 private:
  samples::Scratch folder_;
};

/// Each case is the contents of the file `name`, and then what the error must say besides that name.
void refuses_each(const std::string& others, const std::string& name, const std::vector<Names>& cases) {
  for (Names causes : cases) {
    const LabelledSet set(others, {{name, causes.front()}});
    causes.front() = name;
    set.refuses(causes);
  }
}

const std::string kTwoCafes = " train café=1 val café=1";

}  // namespace

TEST_CASE("Pascal VOC is found in the layouts that people have (F1)", "[data][host]") {
  for (const char* layout : {"train/a.png train/a.xml valid/a.png valid/a.xml",
                             "train/images/a.png train/annotations/a.xml val/images/a.png val/annotations/a.xml",
                             "images/train/a.png annotations/train/a.xml images/val/a.png annotations/val/a.xml"})
    LabelledSet(layout).reads("voc" + kTwoCafes);
  const LabelledSet official(
      swapped("@JPEGImages/a.png @JPEGImages/b.png @JPEGImages/c.png @JPEGImages/d.png @Annotations/a.xml "
              "@Annotations/b.xml @Annotations/c.xml",
              "@", "kit/VOC/"),
      {{"kit/VOC/ImageSets/Main/trainval.txt", "a\nb"},
       {"kit/VOC/ImageSets/Main/val.txt", "b"},
       {"kit/VOC/ImageSets/Main/test.txt", "d"}});
  official.reads("voc" + kTwoCafes, {"ignored the test list", "c.xml", "d.png"});
  official.refuses({"SegmentationObject", "faster_rcnn"}, {.instance_masks = true});
  const std::string hard = "<object><name>café</name><difficult>1</difficult>" + kCafeBox + "</object><object>";
  LabelledSet("a.png", {{"a.xml", swapped(kCafeXml, "<object>", hard)}}).reads("voc train café=1", {"difficult"});
  LabelledSet("images/a.png annotations/a.xml annotations/b.xml").refuses({"b.xml: has no image"});
}

TEST_CASE("VOC's masks take the names that fit its boxes", "[data][host]") {
  for (const auto& [label, name] : {std::pair<std::uint8_t, std::string>{8, "cat"}, {1, "cat"}, {1, "café"}}) {
    const LabelledSet set("JPEGImages/a.png", {{"Annotations/a.xml", swapped(kCafeXml, "café", name)},
                                               {"SegmentationClass/a.png", png_of_rows({0, label, label, 255})}});
    set.reads("voc train background=4 " + name + "=8");
    set.reads("voc train " + name + "=1", {}, "", {.objects = true});
  }
  // Datumaro may name the classes without colours, and then paints in VOC's.
  LabelledSet("JPEGImages/a.png",
              {{"labelmap.txt", "background:::\ncat:::\ndog::paw:"},
               {"SegmentationClass/a.png", png_of_rows({0, 0, 0, 0, 128, 0, 0, 128, 0, 224, 224, 192})}})
      .reads("voc train background=4 dog=8");
  LabelledSet("JPEGImages/a.png Annotations/a.xml", {{"SegmentationObject/a.png", png_of_rows({0, 1, 1, 2})}})
      .refuses({"has object 2", "lists 1"}, {.instance_masks = true});
}

TEST_CASE("XML reads as people save it, or is refused with the cause", "[data][host]") {
  const auto declared = [](const std::string& encoding) {
    return in_latin1("<?xml version='1.0' encoding='" + encoding + "'?>\n" + kCafeXml);
  };
  for (const std::string& xml :
       saved_otherwise(kCafeXml, {in_utf16(kCafeXml), declared("ISO-8859-1"), swapped(kCafeXml, "object", "Object")}))
    LabelledSet("a.png", {{"a.xml", xml}}).reads("voc train café=1");
  refuses_each("a.png", "a.xml",
               {{in_latin1(kCafeXml), "line 3", "UTF-8"},
                {declared("windows-1252"), "unknown encoding", "UTF-8"},
                {"My labels\n" + kCafeXml, "line 1"},
                {swapped(kCafeXml, "</annotation>", "</anno"), "line 4"},
                {swapped(kCafeXml, ">2<", ">2,5<"), "line 3", "<xmin> is '2,5'"},
                {swapped(kCafeXml, ">3<", ">1<"), "line 3", "ends before"},
                {swapped(kCafeXml, "bndbox", "box"), "line 3", "no <bndbox>"},
                {swapped(kCafeXml, "<width>4", "<width>5"), "is 4 wide"},
                {"<!DOCTYPE a [<!ENTITY b 'c'>]>" + kCafeXml, "DOCTYPE"},
                {swapped(std::string(1000, '.'), ".", "<a>"), "nests deeper"}});
}

TEST_CASE("YOLO is found as Ultralytics, Roboflow and Darknet lay it out (F2)", "[data][host]") {
  const std::string first = "train/images/a.png train/labels/a.txt valid/images/a.png valid/labels/a.txt";
  const std::string second = "images/train/a.png labels/train/a.txt images/val/a.png labels/val/a.txt";
  for (const auto& [layout, yaml] :
       {std::pair{first, "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['café']"},
        {first, "train: /far/away/train/images\nval: C:\\sets\\valid\\images\nnames:\n- café"},
        {second, "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\ntest:\nnames:\n  0: café"},
        {second, "train: t.txt\nval: v.txt\nnames: [café]"}}) {
    LabelledSet(layout, {{"data.yaml", yaml}, {"t.txt", "./images/train/a.png"}, {"v.txt", "data/images/val/a.png"}})
        .reads("yolo" + kTwoCafes);
  }
  LabelledSet(second + " images/train/b.png labels/train/c.txt", {{"classes.txt", "café"}})
      .reads("yolo" + kTwoCafes, {"no objects", "train/b.png", "c.txt"});
  LabelledSet("a.png a.txt").reads("yolo train 0=1");
}

TEST_CASE("YOLO's files read as people save them, or are refused with the cause", "[data][host]") {
  const std::string pair = "images/a.png labels/a.txt";
  const std::string yaml = "train: images\nnames: [café]\n";
  for (const std::string& each : saved_otherwise(yaml, {in_utf16(yaml), swapped(yaml, "train", "Train")}))
    LabelledSet(pair, {{"data.yaml", each}}).reads("yolo train café=1");
  for (const std::string& each : saved_otherwise(kYoloLine, {swapped(kYoloLine, " ", "\t")}))
    LabelledSet(pair, {{"labels/a.txt", each}}).reads("yolo train 0=1");
  LabelledSet(pair, {{"data.yaml", yaml + "kpt_shape: [1, 2]"}, {"labels/a.txt", "0 .5 .5 .5 .5 .1 .1"}})
      .reads("yolo train café=1", {"keypoints"});
  refuses_each(pair, "data.yaml",
               {{in_latin1(yaml), "line 2", "UTF-8"},
                {"My set\n" + yaml, "line 2"},
                {"", "is empty"},
                {swapped(yaml, "train", "val"), "no path for train"},
                {yaml + "nc: 2", "line 3", "1 names"},
                {yaml + "train: images", "line 3", "twice"},
                {swapped(yaml, "images", "photos"), "line 1", "'photos'"},
                {yaml + "a: " + std::string(1000, '['), "nests deeper"}});
  refuses_each(pair + " classes.txt", "labels/a.txt",
               {{kYoloLine + "1 .5 .5 .5 .5", "line 2", "0 to 0"},
                {"0 2 2 1 1", "line 1", "from 0 to 1"},
                {swapped(kYoloLine, ".", ","), "'0,5'"},
                {"0 .5 .5 .5 .5 .9", "6 values"}});
}

TEST_CASE("Tables read as spreadsheets save them, or are refused with the cause", "[data][host]") {
  const std::string images = "images/a.png images/b.png";
  const std::string table = "filename,label\na.png,café\nb.png,dog\n";
  for (const std::string& each : saved_otherwise(
           table, {swapped(table, ",", "\t"), swapped(table, ",", "|"), swapped(table, ",", " , "),
                   "sep=;\n" + swapped(table, ",", ";"), "My pets, 2024,\n,,\n" + swapped(table, "\n", ",\n") + ",,\n",
                   "File Name,LABEL\nimages\\A.PNG,café\nb.png,dog", swapped(table, ".png", ""),
                   "file,label\nC:\\My Pets\\images\\a.png,café\n/home/me/b.png,dog", "a.png,café\nb.png,dog",
                   "note,class,picture\n\"x,\ny\",café,a.png\n,dog,b.png"}))
    LabelledSet(images, {{"labels.csv", each}}).reads("csv train café=1 dog=1");
  refuses_each(images, "labels.csv",
               {{in_utf16(table), "UTF-16"},
                {in_latin1(table), "line 2", "UTF-8"},
                {table + "c.png,dog", "line 4", "'c.png'", "--skip-unreadable"},
                {"file,label\nC:/cats/a.png,cat\nC:/dogs/a.png,dog", "line 3", "would both be"},
                {table + "b.png,big, dog", "line 4", "3 cells"},
                {table + "b.png,5\" dog\nb.png,7\" dog", "line 4", "quote"},
                {table + "b.png,\"dog", "line 4", "never closed"},
                {"file,x\na.png,\"1,234\"\nb.png,2.5", "line 2", "thousands"},
                {"file,x,y\na.png,1.5,n/a", "line 2", "'y' is 'n/a'", "--label-columns"},
                {"file,label,split\na.png,cat,fold1", "line 2", "'fold1'"},
                {"a,b\n1,2", "no column of image files"},
                {"file,label\na.png,", "nothing to train on"}});
  LabelledSet(images, {{"labels.csv", "file,label\na.png,#N/A\nb.png,dog"}})
      .reads("csv train #N/A=1 dog=1", {"missing label"});
  LabelledSet(images, {{"labels.csv", table + "a.png,dog"}}).reads("csv train café=1 dog=2", {"lines 2 and 4"});
  LabelledSet(images, {{"labels.csv", table + "a.png,dog"}})
      .refuses({"lines 2 and 4"}, {.label_kind = LabelKind::Class});
}

TEST_CASE("A table's splits come from names, folders or a column", "[data][host]") {
  const std::string one = "id,label\n0,cat\n";
  LabelledSet("train/0.png test/0.png", {{"train.csv", one}, {"test.csv", "id,width\n0,4"}, {"submission.csv", one}})
      .reads("csv train cat=1", {"test.csv: it has no column 'label'"});
  LabelledSet("train/0.png valid/0.png", {{"train/_classes.csv", one}, {"valid/_classes.csv", one}})
      .reads("csv train cat=1 val cat=1");
  LabelledSet("0.png 1.png 2.png", {{"all.csv", "id,label,split\n0,cat,train\n1,cat,Test\n2,,train"}})
      .reads("csv train cat=1 test cat=1", {"without a label: line 4"});
  LabelledSet("train/0.png test/1.png", {{"train.csv", one + "1,dog"}}).refuses({"line 3", "no image '1'"});
}

TEST_CASE("Masks that are painted in colours are read through their table", "[data][host]") {
  const auto with = [](const std::string& name, const std::string& table,
                       const samples::Bytes& row = {0, 0, 0, 9, 8, 7, 9, 8, 7, 1, 2, 3}) {
    return LabelledSet("images/a.png", {{"masks/a.png", png_of_rows(row)}, {name, table}});
  };
  for (const auto& [name, table] :
       {std::pair{"labelmap.txt", "# label:color_rgb:parts:actions\nold road:9,8,7::\nsky:1,2,3::\nvoid:0,0,0::\n"},
        {"label_colors.txt", "9 8 7\told road\r\n0 0 0\tVoid\r\n1 2 3\tsky\r\n"},
        {"class_dict.csv", "name,r,g,b\nold road,9,8,7\nsky,1,2,3\nVoid,0,0,0\n"},
        {"class_dict.csv", "Colours\nColor;Name\n#090807;old road\n(1, 2, 3);sky\n#000000;ignore\n"}})
    with(name, table).reads("mask_folder train old road=8 sky=4");
  const LabelledSet stray = with("labelmap.txt", "road:9,8,7\nsky:0,0,0");
  throws_with([&] { DataLoader(open_dataset(stray.path()).train, {}).batch(0, 0); },
              {"a.png", "column 3 is (1, 2, 3)", "labelmap.txt", "--skip-unreadable"});
  with("labelmap.txt", "road:9,8,7\nsky:9,8,7").refuses({"line 2", "earlier class"});
  with("labelmap.txt", "road:1,1,1\nsky:0,0,0", {0, 1, 1, 1}).reads("mask_folder train 0=4 1=12", {"class numbers"});
  with("masks/b.png", "").refuses({"colour picture", "labelmap.txt", "--skip-unreadable"});
}

TEST_CASE("A folder that looks like two formats gets a message that names both", "[data][host]") {
  const LabelledSet both("images/a.png annotations/a.xml labels/a.txt");
  both.refuses({"both voc (", "and yolo (", "give " + both.path("labels")});
  both.reads("voc train café=1", {}, "annotations");
  both.reads("yolo train 0=1", {}, "labels/");
  LabelledSet("images/a.png labels/a.txt", {{"labels.json", coco_listing({"a.png"})}})
      .reads("coco train café=1", {"read as coco, but also looks like yolo"});
  for (const char* top : {"", "train/"}) {
    const LabelledSet classes(swapped("@cat/a.png @cat/a.xml @dog/b.png @dog/b.txt", "@", top),
                              {{"all.csv", swapped("file,label\n@cat/a.png,x\n@dog/b.png,x", "@", top)}});
    classes.reads("image_folder train cat=1 dog=1", {"image_folder, but also looks like csv"});
    classes.reads("csv train x=2", {}, "all.csv");
  }
}

TEST_CASE("COCO's other layouts are read, and a missing image is not taken for its namesake (F4, F5)", "[data][host]") {
  const std::string json = coco_listing({"a.png"});
  for (const Names& layout :
       {Names{"annotations/train_annotations.json", "annotations/valid_annotations.json", "train/a.png valid/a.png"},
        Names{"train/annotations/all.json", "val/annotations/all.json", "train/images/a.png val/images/a.png"},
        Names{"annotations/instances_train_set.json", "annotations/instances_val_set.json",
              "images/train_set/a.png images/val_set/a.png"}})
    LabelledSet(layout[2], {{layout[0], json}, {layout[1], json}}).reads("coco" + kTwoCafes);
  for (const char* other : {"a.png", "cam1/a.png", "cam2/b.png"}) {
    LabelledSet("a.png cam2/b.png", {{"all.json", coco_listing({"cam2/a.png", other})}})
        .refuses({"all.json: lists the image cam2/a.png, which is missing"});
  }
  LabelledSet("a.png", {{"train.json", json}, {"val.json", coco_listing({"val/a.png"})}})
      .refuses({"val.json: lists the image val/a.png"});
}

TEST_CASE("What a reader drops is named, and nothing to train on is an error (F6)", "[data][host]") {
  for (const char* outline : {"[[1, 1, 3, 3]]", "[[1, 1, 2, 2, 3, 3]]", "[[0, 0, 0, 2, 2, 2], [1, 1]]"}) {
    LabelledSet("a.png", {{"all.json", coco_listing({"a.png"}, fmt::format(R"(, "segmentation": {})", outline))}})
        .reads("coco train café=1", {"fewer than three points", "a.png"});
  }
  const std::string crowd = coco_listing({"b.png"}, R"(, "iscrowd": 1)");
  LabelledSet("a.png b.png", {{"train.json", coco_listing({"a.png"})}, {"val.json", crowd}})
      .reads("coco train café=1", {"ignored the val split"});
  LabelledSet("b.png", {{"all.json", crowd}}).refuses({"object to train on", "crowds"});
  LabelledSet("images/a.png", {{"labels/a.txt", ""}}).refuses({"object to train on"});
  LabelledSet("images/a.png", {{"masks/a.png", png_of_rows({255, 255, 255, 255})}, {"classes.txt", "a\nb\nc"}})
      .refuses({"nothing to train on"});
}

}  // namespace halftone::test
