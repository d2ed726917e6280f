// Image files with a mask file each, whatever the layout of their folders.
#pragma once

#include <halftone/data/dataset.h>

#include <array>

#include "data/formats/color_table.h"

namespace halftone::detail {

/// What the values in a mask file mean.
struct LabelCode {
  static constexpr int kInvalid = -1;

  /// Values below `classes` are themselves, and 255 is ignored.
  static LabelCode plain(std::int64_t classes);

  std::array<int, 256> meaning{};      ///< A class, kIgnoredLabel or kInvalid.
  std::string valid;                   ///< Describes the valid values, for messages.
  std::optional<ColorTable> colors{};  ///< If it is set, it gives each pixel's value.
};

struct MaskedFile {
  std::string image;
  std::string mask;  ///< Where it should be, if it is missing.
  std::shared_ptr<const LabelCode> code{};
};

struct MaskSplit {
  std::string name;
  std::vector<MaskedFile> files;  ///< Never empty.
};

struct MaskListing {
  std::string format;
  std::vector<std::string> class_names;
  std::vector<MaskSplit> splits;  ///< "train" first, and the one to score last.
  std::vector<std::string> warnings;
};

/// The image's shape as RGB. Throws if the mask is missing, of another size, or a colour picture without a table.
ImageShape checked_shape(const MaskedFile& file);
/// Each pixel's value, before the code gives it a meaning.
Image read_values(const MaskedFile& file);
/// A class or kIgnoredLabel for each pixel.
Image read_classes(const MaskedFile& file);

using LabelCounts = std::array<std::int64_t, 256>;
LabelCounts count_labels(const Image& mask);

/// Checks every pair's headers. Pixels are decoded when they are asked for.
DataSplits open_masks(MaskListing listing);

}  // namespace halftone::detail
