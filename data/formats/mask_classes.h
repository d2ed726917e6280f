// Finding out which class each value or colour of a set's masks stands for.
#pragma once

#include "data/formats/mask_files.h"

namespace halftone::detail {

constexpr const char* kClassNamesFile = "classes.txt";

struct NamedClasses {
  std::vector<std::string> names{};    ///< Empty if the set names none.
  std::string source{};                ///< For messages.
  std::optional<ColorTable> colors{};  ///< If that is where they come from.
};

/// Whether any of the masks needs the table.
bool are_painted(const std::vector<MaskedFile>& files, const ColorTable& table);
/// Has all the masks read through the table.
void set_colors(const ColorTable& table, MaskListing& listing);

/// Sets the listing's class names and its files' code: from `named`, else from the options, else from the values in the
/// training masks. Those that cannot be read are passed over here.
void find_mask_classes(NamedClasses named, const DatasetOptions& options, bool is_camvid_layout, MaskListing& listing);

}  // namespace halftone::detail
