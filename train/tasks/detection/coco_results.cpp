#include "train/tasks/detection/coco_results.h"

#include <filesystem>

namespace halftone::train {
namespace {

Record record_of(const detail::Rectangle& box) { return {box.left, box.top, box.width, box.height}; }

Record record_of(const detail::PixelRuns& mask, const detail::ImageShape& image) {
  return {{"size", {image.height, image.width}}, {"counts", detail::lengths_to_text(mask.lengths(image.pixels()))}};
}

}  // namespace

Record coco_result(const detail::SceneSource& set, std::int64_t image, const Finding& finding, Outline outline) {
  const detail::Scene& scene = set.scenes()[image];
  Record result{{"image_id", scene.id}, {"category_id", set.category_ids()[finding.label]}, {"score", finding.score}};
  switch (outline) {
    case Outline::Box: result["bbox"] = record_of(finding.box); break;
    case Outline::Mask: result["segmentation"] = record_of(finding.mask, scene.shape); break;
  }
  return result;
}

Record coco_annotations(const detail::SceneSource& set) {
  Record images = Record::array();
  Record annotations = Record::array();
  Record categories = Record::array();
  for (const detail::Scene& scene : set.scenes()) {
    images.push_back({{"id", scene.id},
                      {"file_name", std::filesystem::path(scene.path).filename().string()},
                      {"height", scene.shape.height},
                      {"width", scene.shape.width}});
    for (const detail::SceneObject& object : scene.objects) {
      // pycocotools takes an id of 0 for no match.
      annotations.push_back({{"id", annotations.size() + 1},
                             {"image_id", scene.id},
                             {"category_id", set.category_ids()[object.label]},
                             {"bbox", record_of(object.box)},
                             {"area", object.area},
                             {"iscrowd", object.is_crowd ? 1 : 0}});
      if (object.has_mask) annotations.back()["segmentation"] = record_of(object.mask(scene.shape), scene.shape);
    }
  }
  for (std::size_t label = 1; label < set.category_ids().size(); ++label) {
    categories.push_back({{"id", set.category_ids()[label]}, {"name", set.class_names()[label]}});
  }
  return {{"info", Record::object()},
          {"images", std::move(images)},
          {"annotations", std::move(annotations)},
          {"categories", std::move(categories)}};
}

}  // namespace halftone::train
