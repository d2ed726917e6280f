#include "data/formats/coco_file.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/files/files.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

using Json = nlohmann::json;
using std::int64_t;

constexpr int64_t kMostBytes = int64_t{8} << 30;
constexpr int kMostNesting = 32;

std::string start_of(const std::string& path) {
  std::string start(std::size_t{1} << 20, '\0');
  start.resize(std::fread(start.data(), 1, start.size(), open_file(path).get()));
  return start;
}

[[noreturn]] void refuse(const char* key, const Json& value, const char* wanted) {
  constexpr std::size_t kMostShown = 60;
  throw Error(
      fmt::format("\"{}\" is {}, but must be {}", key, value.dump(-1, ' ', true).substr(0, kMostShown), wanted));
}

const Json& member(const Json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end()) throw Error(fmt::format("it has no \"{}\"", key));
  return *found;
}

bool has(const Json& entry, const char* key) { return entry.contains(key) && !entry[key].is_null(); }

/// Exporters also write 3.0, "3" and true.
int64_t as_integer(const char* key, const Json& value) {
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number_float() && std::abs(value.get<double>()) < 0x1p53 && std::fmod(value.get<double>(), 1) == 0) {
    return value.get<int64_t>();
  }
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size()) return number;
  }
  refuse(key, value, "a whole number");
}

int64_t integer_in(const Json& entry, const char* key) { return as_integer(key, member(entry, key)); }

/// "3" and 3 are the same id.
CocoId id_in(const Json& entry, const char* key) try { return integer_in(entry, key); } catch (const Error&) {
  if (!member(entry, key).is_string()) throw;
  return entry[key].get<std::string>();
}

std::string text_in(const Json& entry, const char* key) {
  if (!member(entry, key).is_string()) refuse(key, entry[key], "text");
  return entry[key].get<std::string>();
}

std::vector<double> as_numbers(const char* key, const Json& list) {
  if (!list.is_array()) refuse(key, list, "a list of numbers");
  std::vector<double> numbers;
  for (const Json& each : list) {
    if (!each.is_number()) refuse(key, list, "a list of numbers");
    numbers.push_back(each.get<double>());
  }
  return numbers;
}

ImageShape checked_size(int64_t height, int64_t width) {
  constexpr int64_t kLongestSide = int64_t{1} << 20;
  if (std::min(height, width) < 0 || std::max(height, width) > kLongestSide) {
    throw Error(fmt::format("it is {} wide and {} high; a side must be 0 to {}", width, height, kLongestSide));
  }
  const ImageShape shape{3, height, width};
  check_image_size("its size", shape);
  return shape;
}

struct Annotation {
  CocoId image;
  CocoId category;
  SceneObject object{};
  ImageShape mask_shape{};  ///< The size that an RLE mask declares.
};

void read_runs(const Json& runs, Annotation& annotation) {
  const Json& size = member(runs, "size");
  if (!size.is_array() || size.size() != 2) refuse("size", size, "a height and a width");
  annotation.mask_shape = checked_size(as_integer("size", size[0]), as_integer("size", size[1]));
  const Json& counts = member(runs, "counts");
  std::vector<int64_t> lengths;
  if (counts.is_string()) {
    lengths = lengths_from_text(counts.get_ref<const std::string&>());
  } else {
    for (const Json& count : counts) lengths.push_back(as_integer("counts", count));
  }
  annotation.object.pixels = PixelRuns::from_lengths(lengths, annotation.mask_shape.pixels());
}

/// Returns the box around the outline.
Rectangle read_outline(const Json& outline, Annotation& annotation) {
  SceneObject& object = annotation.object;
  if (outline.is_object()) {
    read_runs(outline, annotation);
    return Rectangle::around(object.pixels, annotation.mask_shape.height);
  }
  std::vector<double> corners;
  const auto add = [&](const Json& polygon) {
    const std::vector<double> own = as_numbers("segmentation", polygon);
    if (!own.empty()) object.polygons.emplace_back(own);
    corners.insert(corners.end(), own.begin(), own.end());
  };
  if (outline.is_array() && outline.front().is_array()) {
    for (const Json& each : outline) {
      if (!each.empty()) add(each);
    }
  } else {
    add(outline);
  }
  object.has_mask = !object.polygons.empty();
  int64_t length = 0;
  for (const Polygon& polygon : object.polygons) length += polygon.length();
  if (length > kLongestOutline)
    throw Error(fmt::format("its polygons are {} pixels long; the limit is {}", length, kLongestOutline));
  return Rectangle::around(corners);
}

Annotation read_annotation(const Json& entry) {
  Annotation annotation{id_in(entry, "image_id"), id_in(entry, "category_id")};
  SceneObject& object = annotation.object;
  object.is_crowd = has(entry, "iscrowd") && integer_in(entry, "iscrowd") != 0;
  object.has_mask = has(entry, "segmentation") && !entry["segmentation"].empty();
  if (object.has_mask) object.box = read_outline(entry["segmentation"], annotation);
  if (!object.has_mask || (has(entry, "bbox") && !entry["bbox"].empty())) {
    const std::vector<double> box = as_numbers("bbox", member(entry, "bbox"));
    if (box.size() != 4) refuse("bbox", entry["bbox"], "x, y, width and height");
    object.box = {box[0], box[1], box[2], box[3]};
  }
  if (has(entry, "area") && !entry["area"].is_number()) refuse("area", entry["area"], "a number");
  object.area = has(entry, "area") ? entry["area"].get<double>() : object.box.area();
  return annotation;
}

/// Takes the entries of the three lists as they are parsed: the official training file would be 3 GB as a tree.
class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path) {}

  /// Returns whether the parser should keep `value`.
  bool take(int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (depth > kMostNesting) fail(path_, "nests deeper than {} levels", kMostNesting);
    if (depth == 1 && event == Event::key) {
      list_ = value.get<std::string>();
      position_ = 0;
    }
    if (depth == 1 && event == Event::array_start) lists_.insert(list_);
    if (depth != 2 || (event != Event::object_end && event != Event::array_end && event != Event::value)) return true;
    try {
      if (lists_.contains(list_)) add(value);
    } catch (const Error& problem) {
      const bool has_id = value.contains("id") && value["id"].is_primitive();
      fail(path_, "{}[{}]{}: {}", list_, position_, has_id ? " (id " + value["id"].dump().substr(0, 60) + ")" : "",
           problem.what());
    }
    ++position_;
    return false;
  }

  CocoFile finish() {
    for (const char* list : {"images", "annotations", "categories"}) {
      if (!lists_.contains(list)) fail(path_, "has no list \"{}\"", list);
    }
    if (scenes_.empty() || category_names_.empty()) fail(path_, "lists no images or no categories");
    CocoFile file{{category_names_.begin(), category_names_.end()}, {}};
    for (std::size_t i = 0; i < annotations_.size(); ++i) {
      auto& [image, category, object, mask_shape] = annotations_[i];
      if (!scenes_.contains(image))
        fail(path_, "annotations[{}] is of the image {}, which is not listed", i, text_of_id(image));
      if (!category_names_.contains(category)) {
        fail(path_, "annotations[{}] is of the category {}, which is not listed", i, text_of_id(category));
      }
      const auto is_earlier = [](const auto& each, const CocoId& id) { return each.first < id; };
      object.label = std::lower_bound(file.categories.begin(), file.categories.end(), category, is_earlier) -
                     file.categories.begin();
      Scene& scene = scenes_.at(image);
      if (mask_shape.pixels() > 0 && scene.shape.pixels() == 0) scene.shape = mask_shape;
      if (mask_shape.pixels() > 0 && mask_shape != scene.shape) {
        fail(path_, "annotations[{}] has a mask {} wide and {} high, but {} is {} wide and {} high", i,
             mask_shape.width, mask_shape.height, scene.path, scene.shape.width, scene.shape.height);
      }
      scene.objects.push_back(std::move(object));
    }
    // Texts sort after numbers.
    const bool has_numbers = std::holds_alternative<int64_t>(scenes_.rbegin()->first);
    for (auto& [id, scene] : scenes_) {
      scene.id = has_numbers ? std::get<int64_t>(id) : std::ssize(file.scenes) + 1;
      file.scenes.push_back(std::move(scene));
    }
    return file;
  }

 private:
  void add(const Json& entry) {
    bool is_new = true;
    if (list_ == "annotations") {
      annotations_.push_back(read_annotation(entry));
    } else if (list_ == "categories") {
      is_new = category_names_.emplace(id_in(entry, "id"), text_in(entry, "name")).second;
    } else if (list_ == "images") {
      Scene scene{text_in(entry, "file_name")};
      if (has(entry, "height") && has(entry, "width")) {
        scene.shape = checked_size(integer_in(entry, "height"), integer_in(entry, "width"));
      }
      is_new = scenes_.emplace(id_in(entry, "id"), scene).second;
    }
    if (!is_new) throw Error("an earlier entry has the same id");
  }

  const std::string& path_;
  std::string list_;
  std::size_t position_ = 0;
  std::set<std::string> lists_;
  std::map<CocoId, Scene> scenes_;
  std::vector<Annotation> annotations_;
  std::map<CocoId, std::string> category_names_;
};

}  // namespace

std::string text_of_id(const CocoId& id) {
  return std::holds_alternative<int64_t>(id) ? std::to_string(std::get<int64_t>(id))
                                             : in_quotes(std::get<std::string>(id));
}

bool looks_like_coco(const std::string& path) {
  const std::string start = start_of_text(path);
  const auto mentions = [&](const char* key) { return start.find(fmt::format("\"{}\"", key)) != std::string::npos; };
  return (mentions("images") && mentions("file_name")) || (mentions("annotations") && mentions("image_id"));
}

CocoFile read_coco_file(const std::string& path) {
  if (file_bytes(path) > kMostBytes) fail(path, "has {} bytes; the limit is {}", file_bytes(path), kMostBytes);
  if (start_of(path).find('\0') != std::string::npos)
    fail(path, "is not UTF-8 text. If it is UTF-16, save it as UTF-8");
  Reader reader(path);
  try {
    const auto take = [&](int depth, Json::parse_event_t event, const Json& value) {
      return reader.take(depth, event, value);
    };
    if (!Json::parse(open_file(path).get(), take).is_object()) fail(path, "is not a JSON object");
  } catch (const Json::exception& problem) {
    fail(path, "is damaged: {}", problem.what());
  }
  return reader.finish();
}

}  // namespace halftone::detail
