// The made-up COCO set of scripts/fixtures/coco.py.
#pragma once

#include <string>

#include "tests/data/sample_files.h"
#include "tests/support/compare.h"

namespace halftone::test {

constexpr int kCocoHeight = 120;
constexpr int kCocoWidth = 150;

inline std::string coco_text(const std::string& name) {
  const std::vector<std::uint8_t> bytes = fixture("coco").at(name).to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

/// `images` ends in a slash, unless it is empty.
inline void write_coco(const samples::Scratch& folder, const std::string& json, const std::string& images) {
  folder.write(json, samples::text(coco_text("annotations")));
  const samples::Bytes grey = samples::encode(
      samples::Png{.height = kCocoHeight, .width = kCocoWidth, .values = samples::Bytes(kCocoHeight * kCocoWidth, 7)});
  for (const int id : {40, 3, 11, 12, 25, 31, 9, 100}) folder.write(images + std::to_string(id) + ".png", grey);
}

}  // namespace halftone::test
