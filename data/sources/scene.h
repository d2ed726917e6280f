// The implementation of a Dataset for detection. A scene is an image with its annotated objects.
#pragma once

#include "data/codecs/pixel_runs.h"
#include "data/sources/image_source.h"

namespace halftone::detail {

/// Kept as COCO's x, y, width and height, so that overlaps round exactly as they do in pycocotools.
struct Rectangle {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;

  /// The tightest box around x0, y0, x1, y1, ...
  static Rectangle around(std::span<const double> coordinates);
  /// The same for pixels of an image of that height.
  static Rectangle around(const PixelRuns& pixels, std::int64_t image_height);

  double area() const { return width * height; }
  Rectangle common_with(const Rectangle& other) const;
};

struct SceneObject {
  std::int64_t label = 0;
  Rectangle box{};
  double area = 0;
  bool is_crowd = false;
  // The object's mask is the union of `pixels` and `polygons`.
  PixelRuns pixels{};
  std::vector<Polygon> polygons{};
  bool has_mask = true;

  PixelRuns mask(const ImageShape& shape) const;
  Rectangle box_inside(const ImageShape& shape) const;
  bool has_area(const ImageShape& shape) const;
  bool trains(const ImageShape& shape) const { return !is_crowd && has_area(shape); }
};

struct Scene {
  std::string path;
  std::int64_t id = 0;  ///< As written to COCO results files.
  ImageShape shape{};   ///< Empty if the image has a problem.
  std::vector<SceneObject> objects{};
};

struct Categories {
  /// Label 0 is the background.
  std::vector<std::string> names{"background"};
  std::vector<std::int64_t> ids{0};  ///< As written to COCO results files.

  void add(std::string name, std::int64_t id);
};

class SceneSource : public ImageSource {
 public:
  SceneSource(std::vector<Scene> scenes, const Categories& categories);

  /// Null if the set has no objects.
  static std::shared_ptr<const SceneSource> of(const Dataset& dataset);

  const std::vector<Scene>& scenes() const { return scenes_; }
  const std::vector<std::int64_t>& category_ids() const { return category_ids_; }
  /// Throws, naming the image, if an object that has an area lacks a mask.
  void require_masks() const;

  const ImageShape& shape_of(std::int64_t index) const final { return scenes_[index].shape; }
  std::string name_of(std::int64_t index) const final;
  /// From the scene's path.
  void read(std::int64_t index, std::uint8_t* pixels) const override;

 private:
  std::vector<Scene> scenes_;
  std::vector<std::int64_t> category_ids_;
};

struct SceneSplit {
  std::string name;
  std::vector<Scene> scenes;
};

struct SceneListing {
  std::string format;
  Categories categories{};
  std::vector<SceneSplit> splits{};  ///< "train" first, and the one to score last.
  std::vector<std::string> warnings{};
  std::vector<std::string> problems{};  ///< One for each scene whose files cannot be used.
};

/// Adds the warnings that apply to every format with objects, and drops a split that has none to score. Throws if there
/// are none to train on.
SceneListing with_object_warnings(SceneListing listing);
/// Throws the first problem.
DataSplits open_scenes(SceneListing listing);

}  // namespace halftone::detail
