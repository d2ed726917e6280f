// Masks that are painted in colours, and the tables that say which class each colour is.
#pragma once

#include <map>
#include <optional>

#include "data/codecs/image.h"
#include "data/files/files.h"

namespace halftone::detail {

struct ColorTable {
  std::string source;                ///< For messages.
  std::vector<std::string> names{};  ///< Of the classes, without void. Empty for VOC's colours, which name none.
  /// By 0xRRGGBB: a place among `names`, or kIgnoredLabel. Empty for a labelmap.txt that has only names.
  std::map<std::uint32_t, std::uint8_t> labels{};

  /// One channel of labels. Throws for a colour that is not in the table.
  Image read_labels_of(const std::string& mask) const;
  /// Whether the mask's colours say something else than its stored values: it is an RGB picture, or has a palette that
  /// holds the table's colours in another order. False if it cannot be read.
  bool is_needed_for(const std::string& mask) const;
};

/// From CVAT's labelmap.txt, class_dict.csv or CamVid's label_colors.txt, if `folder` has one.
std::optional<ColorTable> read_color_table(const Folder& folder);
/// The palette of Pascal VOC's masks.
ColorTable voc_colors();

}  // namespace halftone::detail
