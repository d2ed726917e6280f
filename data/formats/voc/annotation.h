// One of Pascal VOC's XML files.
#pragma once

#include "data/sources/scene.h"

namespace halftone::detail {

struct VocObject {
  std::string name;
  std::int64_t line = 0;
  Rectangle box{};            ///< From (xmin, ymin) to (xmax, ymax), as they are written.
  bool has_decimals = false;  ///< Whether xmin is written with a decimal point.
  bool is_difficult = false;
  bool has_outline = false;  ///< Some tools add a polygon or a rotated box, which is not part of the format.
};

struct VocAnnotation {
  ImageShape shape{};  ///< Empty if the file does not say.
  std::vector<VocObject> objects{};
};

VocAnnotation read_voc_annotation(const std::string& path);

}  // namespace halftone::detail
