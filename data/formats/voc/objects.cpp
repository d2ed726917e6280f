// A VOC set's boxes, and the masks of its objects.
#include <set>

#include "data/files/text.h"
#include "data/formats/readers.h"
#include "data/formats/voc/annotation.h"
#include "data/formats/voc/classes.h"
#include "data/formats/voc/pairs.h"
#include "data/formats/voc/voc.h"

namespace halftone::detail {
namespace {

/// An image, and what its label files say before the set's classes are known.
struct VocSample {
  MaskedFile file;
  std::string xml{};
  Scene scene{};
  std::vector<VocObject> boxes{};  ///< One for each of the scene's objects, if those come from XML.
};

void read_voc_boxes(VocSample& sample) {
  VocAnnotation annotation = read_voc_annotation(sample.xml);
  if (!is_file(sample.file.image)) fail(sample.xml, "has no image: {} is missing", sample.file.image);
  const ImageShape found = read_image(sample.file.image, Reading::Header).shape;
  const ImageShape& listed = annotation.shape;
  if (listed.pixels() != 0 && (found.height != listed.height || found.width != listed.width)) {
    fail(sample.file.image, "is {} wide and {} high when upright, but {} says {} and {}", found.width, found.height,
         sample.xml, listed.width, listed.height);
  }
  sample.boxes = std::move(annotation.objects);
  sample.scene.objects.assign(sample.boxes.size(), {.has_mask = false});
  sample.scene.shape = {3, found.height, found.width};
}

std::map<int, SceneObject> read_voc_instances(const MaskedFile& file) {
  const Image values = read_values(file);
  std::map<int, SceneObject> objects = objects_in({values.shape, {values.pixels.begin(), values.pixels.end()}});
  objects.erase(0);
  objects.erase(kIgnoredLabel);
  return objects;
}

/// The mask's value N is the XML file's Nth object.
void add_masks_to_boxes(VocSample& sample) {
  std::map<int, SceneObject> instances = read_voc_instances(sample.file);
  for (auto& [number, instance] : instances) {
    if (number > std::ssize(sample.boxes))
      fail(sample.file.mask, "has object {}, but {} lists {}", number, sample.xml, sample.boxes.size());
    const auto& [left, top, width, height] = sample.boxes[number - 1].box;
    if (2 * instance.box.common_with({left - 1, top - 1, width + 2, height + 2}).area() < instance.box.area()) {
      fail(sample.file.mask, "its object {} lies outside the box on line {} of {}. Both must be in the same order",
           number, sample.boxes[number - 1].line, sample.xml);
    }
    sample.scene.objects[number - 1] = std::move(instance);
  }
}

/// Each object is of the class that most of its pixels have.
void read_classed_instances(VocSample& sample, const MaskedFile& class_mask) {
  const ImageShape shape = checked_shape(sample.file);
  checked_shape(class_mask);
  const Image classes = read_classes(class_mask);
  for (auto& [number, object] : read_voc_instances(sample.file)) {
    LabelCounts counts{};
    object.pixels.for_each_pixel(shape.height, shape.width,
                                 [&](std::int64_t pixel) { ++counts[classes.pixels[pixel]]; });
    object.label = std::max_element(counts.begin() + 1, counts.begin() + kIgnoredLabel) - counts.begin();
    if (counts[object.label] == 0) fail(sample.file.mask, "its object {} has no class in {}", number, class_mask.mask);
    sample.scene.objects.push_back(std::move(object));
  }
  sample.scene.shape = shape;
}

class VocObjectReader {
 public:
  VocObjectReader(const Folder& root, VocPart part) : root_(root), pairs_(list_voc_pairs(root, part)) {
    listing_.warnings = pairs_.warnings;
    if (part == VocPart::ObjectMasks && are_painted(pairs_.splits.front().files, voc_colors()))
      set_colors(voc_colors(), pairs_);
    for (const MaskSplit& split : pairs_.splits) {
      for (const MaskedFile& file : split.files) samples_.push_back({file, {}, {file.image}});
    }
  }

  SceneListing boxes() {
    read_all([](VocSample& sample) {
      sample.xml = sample.file.mask;
      read_voc_boxes(sample);
    });
    label_boxes();
    return finish();
  }

  SceneListing boxes_with_masks() {
    const std::map<std::string, std::string> xml_of = voc_labels_by_image(root_, VocPart::Boxes);
    read_all([&](VocSample& sample) {
      checked_shape(sample.file);
      if (!xml_of.contains(sample.file.image)) fail(sample.file.mask, "has no XML file that names its objects");
      sample.xml = xml_of.at(sample.file.image);
      read_voc_boxes(sample);
      add_masks_to_boxes(sample);
    });
    label_boxes();
    // An object that others hide has no pixels. As a crowd it neither trains nor counts as missed.
    std::vector<std::string> hidden;
    for (VocSample& sample : samples_) {
      for (std::size_t i = 0; i < sample.boxes.size(); ++i) {
        if (sample.scene.objects[i].has_mask) continue;
        sample.scene.objects[i].is_crowd = true;
        hidden.push_back(fmt::format("line {} of {}", sample.boxes[i].line, sample.xml));
      }
    }
    warn_of(hidden, "objects that are not in their image's mask are read as crowds:", listing_.warnings);
    return finish();
  }

  SceneListing masks_with_classes() {
    const MaskListing classes = list_voc_masks(root_, {});
    for (std::size_t label = 1; label < classes.class_names.size(); ++label)
      listing_.categories.add(classes.class_names[label], static_cast<std::int64_t>(label));
    const std::map<std::string, std::string> mask_of = voc_labels_by_image(root_, VocPart::ClassMasks);
    read_all([&](VocSample& sample) {
      const std::string& image = sample.file.image;
      if (!mask_of.contains(image)) fail(sample.file.mask, "has no mask of classes beside it");
      read_classed_instances(sample, {image, mask_of.at(image), classes.splits.front().files.front().code});
    });
    return finish();
  }

 private:
  /// A sample for which `read` throws is left without a shape and objects.
  void read_all(const std::function<void(VocSample&)>& read) {
    const auto attempt = [&](std::int64_t i) {
      VocSample own = samples_[i];
      read(own);
      samples_[i] = std::move(own);
    };
    read_each(std::ssize(samples_), attempt, listing_.problems);
  }

  /// The label of each class's name.
  std::map<std::string, std::int64_t> find_categories(NamedClasses& named) {
    std::erase_if(named.names, is_background_name);
    if (named.names.empty()) {
      std::set<std::string> seen;
      for (const VocSample& sample : samples_) {
        for (const VocObject& each : sample.boxes) seen.insert(each.name);
      }
      named.names.assign(seen.begin(), seen.end());
      warn_of_case_twins(named.names, listing_.warnings);
    }
    std::map<std::string, std::int64_t> labels;
    for (const std::string& name : named.names) {
      labels[name] = std::ssize(listing_.categories.names);
      listing_.categories.add(name, labels[name]);
    }
    return labels;
  }

  /// VOC counts pixels from 1, and a box includes its last one. Other tools count from 0 and write the box's edges. A 0
  /// gives them away, and so do the decimals that CVAT and labelme give every box. VOC itself has a few such boxes.
  double first_pixel() {
    std::string reason;
    std::array<std::int64_t, 2> by_decimals{};
    for (const VocSample& sample : samples_) {
      for (const VocObject& each : sample.boxes) {
        ++by_decimals[each.has_decimals ? 1 : 0];
        if (reason.empty() && (each.box.left == 0 || each.box.top == 0))
          reason = fmt::format("line {} of {} has one that starts at 0", each.line, sample.xml);
      }
    }
    if (by_decimals[0] == 0 && by_decimals[1] > 0) reason = "all are written with decimals";
    if (reason.empty()) return 1;
    listing_.warnings.push_back("boxes are read as counting pixels from 0, and not from 1, since " + reason);
    return 0;
  }

  void label_boxes() {
    NamedClasses named = named_voc_classes(root_);
    const std::map<std::string, std::int64_t> labels = find_categories(named);
    const double shift = first_pixel();
    std::vector<std::string> difficult;
    std::vector<std::string> outlined;
    for (VocSample& sample : samples_) {
      for (std::size_t i = 0; i < sample.boxes.size(); ++i) {
        const VocObject& given = sample.boxes[i];
        if (!labels.contains(given.name))
          fail(sample.xml, "line {}: the class {} is not in {}", given.line, in_quotes(given.name), named.source);
        SceneObject& object = sample.scene.objects[i];
        object.label = labels.at(given.name);
        object.box = {given.box.left - shift, given.box.top - shift, given.box.width + shift, given.box.height + shift};
        if (!object.has_mask) object.area = object.box.area();
        object.is_crowd = given.is_difficult;
        if (given.is_difficult) difficult.push_back(fmt::format("line {} of {}", given.line, sample.xml));
        if (given.has_outline) outlined.push_back(fmt::format("line {} of {}", given.line, sample.xml));
      }
    }
    warn_of(difficult, "objects that are marked difficult are read as crowds, which do not train:", listing_.warnings);
    warn_of(outlined, "only the upright box is read of objects with a polygon or a rotated box:", listing_.warnings);
  }

  SceneListing finish() {
    auto next = samples_.begin();
    for (const MaskSplit& split : pairs_.splits) {
      std::vector<Scene>& scenes = listing_.splits.emplace_back(SceneSplit{split.name, {}}).scenes;
      while (scenes.size() < split.files.size()) scenes.push_back(std::move((next++)->scene));
    }
    settle_splits(listing_);
    return std::move(listing_);
  }

  const Folder& root_;
  MaskListing pairs_;
  std::vector<VocSample> samples_;  ///< Of all splits, in their order.
  SceneListing listing_{"voc"};
};

}  // namespace

std::string voc_mark(const Folder& root, bool may_lie_beside) {
  for (const VocPart part : {VocPart::Boxes, VocPart::ClassMasks}) {
    const std::vector<LabelledFolder> folders = voc_folders(root, part, may_lie_beside);
    if (!folders.empty()) return folders.front().labels;
  }
  return {};
}

SceneListing list_voc_objects(const Folder& root, bool instance_masks) {
  const bool has_boxes = !voc_folders(root, VocPart::Boxes).empty();
  if (has_boxes && !instance_masks) return VocObjectReader(root, VocPart::Boxes).boxes();
  if (voc_folders(root, VocPart::ObjectMasks).empty()) {
    fail(root.path, "has no masks of its objects in SegmentationObject/{}",
         has_boxes ? ". Boxes alone train a model without masks, such as faster_rcnn" : ", and no XML files of boxes");
  }
  VocObjectReader reader(root, VocPart::ObjectMasks);
  // The tools that write a file of names do not number their masks in the order of their XML.
  const bool goes_by_class_masks = has_voc_class_masks(root) && (!has_boxes || !named_voc_classes(root).names.empty());
  return goes_by_class_masks ? reader.masks_with_classes() : reader.boxes_with_masks();
}

}  // namespace halftone::detail
