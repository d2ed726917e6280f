#include "data/sources/scene.h"

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/files/files.h"

namespace halftone::detail {
namespace {

ImageShape common_shape_of(const std::vector<Scene>& scenes) {
  std::vector<ImageShape> shapes;
  for (const Scene& scene : scenes) shapes.push_back(scene.shape);
  return common_shape(shapes);
}

bool has_usable_object(const Scene& scene) {
  return std::ranges::any_of(scene.objects, [&](const SceneObject& object) { return object.trains(scene.shape); });
}

void require_objects(const std::vector<Scene>& training) {
  if (std::ranges::any_of(training, has_usable_object)) return;
  std::size_t objects = 0;
  for (const Scene& scene : training) objects += scene.objects.size();
  fail(training.front().path, "neither this nor any other of the {} training images has an object to train on{}",
       training.size(),
       objects == 0 ? "" : fmt::format(". Their {} objects are all crowds, or have no area inside the image", objects));
}

}  // namespace

Rectangle Rectangle::around(std::span<const double> coordinates) {
  if (coordinates.size() < 2) return {};
  std::array least{coordinates[0], coordinates[1]};
  std::array most = least;
  for (std::size_t i = 0; i < coordinates.size(); ++i) {
    least[i % 2] = std::min(least[i % 2], coordinates[i]);
    most[i % 2] = std::max(most[i % 2], coordinates[i]);
  }
  return {least[0], least[1], most[0] - least[0], most[1] - least[1]};
}

Rectangle Rectangle::around(const PixelRuns& pixels, std::int64_t image_height) {
  const std::array<std::int64_t, 4> corners = pixels.bounds(image_height);
  return around(std::vector<double>(corners.begin(), corners.end()));
}

Rectangle Rectangle::common_with(const Rectangle& other) const {
  const double x = std::max(left, other.left);
  const double y = std::max(top, other.top);
  return {x, y, std::max(std::min(left + width, other.left + other.width) - x, 0.0),
          std::max(std::min(top + height, other.top + other.height) - y, 0.0)};
}

PixelRuns SceneObject::mask(const ImageShape& shape) const {
  PixelRuns all = pixels;
  for (const Polygon& polygon : polygons) all = all.joined_with(polygon.mask(shape.height, shape.width));
  return all;
}

Rectangle SceneObject::box_inside(const ImageShape& shape) const {
  return box.common_with({0, 0, static_cast<double>(shape.width), static_cast<double>(shape.height)});
}

bool SceneObject::has_area(const ImageShape& shape) const { return box_inside(shape).area() > 0; }

void Categories::add(std::string name, std::int64_t id) {
  names.push_back(std::move(name));
  ids.push_back(id);
}

SceneSource::SceneSource(std::vector<Scene> scenes, const Categories& categories)
    : ImageSource(std::ssize(scenes), common_shape_of(scenes), categories.names),
      scenes_(std::move(scenes)),
      category_ids_(categories.ids) {}

std::shared_ptr<const SceneSource> SceneSource::of(const Dataset& dataset) {
  return std::dynamic_pointer_cast<const SceneSource>(ImageSource::of(dataset));
}

void SceneSource::require_masks() const {
  for (const Scene& scene : scenes_) {
    for (const SceneObject& object : scene.objects) {
      if (object.has_mask || !object.trains(scene.shape)) continue;
      fail(scene.path,
           "its '{}' at ({}, {}) has no segmentation. Boxes alone train a model without masks, such as faster_rcnn",
           class_names()[object.label], object.box.left, object.box.top);
    }
  }
}

std::string SceneSource::name_of(std::int64_t index) const {
  const std::string& path = scenes_[index].path;
  return path.substr(path.rfind('/') + 1);
}

void SceneSource::read(std::int64_t index, std::uint8_t* pixels) const {
  const Scene& scene = scenes_[index];
  const Image image = read_sample_image(scene.path, Reading::Pixels);
  require_unchanged(scene.path, image.shape, scene.shape);
  copy_pixels(image, scene.shape.channels, pixels);
}

SceneListing with_object_warnings(SceneListing listing) {
  if (listing.problems.empty()) require_objects(listing.splits.front().scenes);
  // A scene with a problem has no shape, and its objects are not known.
  const auto is_sound = [](const Scene& scene) { return scene.shape.pixels() > 0; };
  std::vector<std::string> lines;
  for (const SceneSplit& split : listing.splits) {
    for (const Scene& scene : split.scenes) {
      for (const SceneObject& object : scene.objects) {
        if (std::ranges::none_of(object.polygons, &Polygon::is_flat)) continue;
        lines.push_back(fmt::format("'{}' at ({}, {}) of {}", listing.categories.names[object.label], object.box.left,
                                    object.box.top, scene.path));
      }
    }
  }
  warn_of(lines, "masks leave out polygons of fewer than three points, or with all on one line:", listing.warnings);
  for (std::size_t i = listing.splits.size() - 1; i > 0; --i) {
    const SceneSplit& split = listing.splits[i];
    if (std::ranges::any_of(split.scenes, has_usable_object) || !std::ranges::all_of(split.scenes, is_sound)) continue;
    listing.warnings.push_back(
        fmt::format("ignored the {} split: none of its {} images, such as {}, has an object to score", split.name,
                    split.scenes.size(), split.scenes.front().path));
    listing.splits.erase(listing.splits.begin() + i);
  }

  const std::vector<std::string>& names = listing.categories.names;
  std::vector<bool> is_seen(names.size());
  std::vector<std::string> flat;
  for (const Scene& scene : listing.splits.front().scenes) {
    if (!is_sound(scene)) continue;
    for (const SceneObject& object : scene.objects) {
      if (object.trains(scene.shape)) is_seen[object.label] = true;
      if (object.has_area(scene.shape)) continue;
      const auto& [left, top, width, height] = object.box;
      flat.push_back(fmt::format("[{}, {}, {}, {}] of {}", left, top, width, height, scene.path));
    }
  }
  warn_of(flat, "training leaves out boxes with no area inside their image:", listing.warnings);
  std::vector<std::string> unseen;
  for (std::size_t label = 1; label < names.size(); ++label) {
    if (!is_seen[label]) unseen.push_back("'" + names[label] + "'");
  }
  warn_of(unseen, "no training objects in class", listing.warnings);
  return listing;
}

DataSplits open_scenes(SceneListing listing) {
  if (!listing.problems.empty()) fail_unreadable(listing.problems.front());
  // Skipping the scenes with problems may have left none with objects.
  require_objects(listing.splits.front().scenes);
  const auto dataset_of = [&](SceneSplit& split) {
    return ImageSource::to_dataset(std::make_shared<SceneSource>(std::move(split.scenes), listing.categories));
  };
  DataSplits data{listing.format, dataset_of(listing.splits.front()), {}, std::move(listing.warnings)};
  if (listing.splits.size() > 1) {
    data.test = dataset_of(listing.splits.back());
    data.test_name = listing.splits.back().name;
  }
  if (listing.splits.size() > 2) data.val = dataset_of(listing.splits[1]);
  return data;
}

}  // namespace halftone::detail
