#include "data/formats/voc/annotation.h"

#include "data/files/document.h"
#include "data/files/files.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kFarthestVocPixel = 1 << 20;

const DocumentNode& voc_child(const std::string& path, const DocumentNode& parent, std::string_view name) {
  const DocumentNode* child = parent.find(name);
  if (child == nullptr) fail(path, "line {}: <{}> has no <{}>", parent.line, parent.name, name);
  return *child;
}

double voc_number(const std::string& path, const DocumentNode& parent, std::string_view name) {
  const DocumentNode& child = voc_child(path, parent, name);
  const std::optional<double> number = as_number(child.text);
  if (!number || std::abs(*number) > kFarthestVocPixel) {
    fail(path, "line {}: <{}> is {}, but must be a number within {} of 0", child.line, name, in_quotes(child.text),
         kFarthestVocPixel);
  }
  return *number;
}

/// Only the element's own children count: a person's <part> has a name and a box too.
VocObject voc_object(const std::string& path, const DocumentNode& element) {
  VocObject object{voc_child(path, element, "name").text, element.line};
  if (object.name.empty()) fail(path, "line {}: the object's <name> is empty", element.line);
  const DocumentNode& box = voc_child(path, element, "bndbox");
  const double left = voc_number(path, box, "xmin");
  const double top = voc_number(path, box, "ymin");
  object.box = {left, top, voc_number(path, box, "xmax") - left, voc_number(path, box, "ymax") - top};
  if (object.box.width < 0 || object.box.height < 0) fail(path, "line {}: the box ends before it starts", box.line);
  object.has_decimals = voc_child(path, box, "xmin").text.find('.') != std::string::npos;
  if (const DocumentNode* difficult = element.find("difficult")) {
    const std::string text = lower_case(difficult->text);
    object.is_difficult = is_one_of(text, {"1", "true"});
    if (!object.is_difficult && !is_one_of(text, {"", "0", "false", "unspecified"}))
      fail(path, "line {}: <difficult> is {}, but must be 0 or 1", difficult->line, in_quotes(difficult->text));
  }
  object.has_outline = element.find("polygon") != nullptr || element.find("robndbox") != nullptr;
  return object;
}

}  // namespace

VocAnnotation read_voc_annotation(const std::string& path) {
  const DocumentNode root = read_xml(path);
  if (root.name != "annotation") fail(path, "its root is {}, and Pascal VOC's is <annotation>", in_quotes(root.name));
  VocAnnotation annotation;
  // Tools that could not open the image leave the size empty, or write 0.
  if (const DocumentNode* size = root.find("size"); size != nullptr && !size->children.empty()) {
    const auto side = [&](std::string_view name) {
      return voc_child(path, *size, name).text.empty() ? 0 : static_cast<std::int64_t>(voc_number(path, *size, name));
    };
    annotation.shape = {3, side("height"), side("width")};
  }
  for (const DocumentNode& child : root.children) {
    if (child.name == "object") {
      annotation.objects.push_back(voc_object(path, child));
    } else if (child.find("object") != nullptr || child.find("bndbox") != nullptr) {
      fail(path, "line {}: <{}> holds an object, which must be an <object> in <annotation>", child.line, child.name);
    }
  }
  return annotation;
}

}  // namespace halftone::detail
