// COCO's average precision (Lin and others, 2014), with the conventions of pycocotools.
#pragma once

#include "train/tasks/detection/findings.h"

namespace halftone::train {

enum class Outline : std::uint8_t { Box, Mask };

/// What one finding counts as. Each range of areas has a bit for each threshold of overlap.
struct Verdict {
  std::int64_t image = 0;  ///< Its place in the set, which settles equal scores.
  std::int64_t label = 0;
  double score = 0;
  std::uint64_t right = 0;
  std::uint64_t wrong = 0;  ///< Neither is set for a finding in a crowd, or of another size.
};

/// Matches the best 100 findings of each class with the objects of `scenes[image]`.
std::vector<Verdict> judge(const std::vector<detail::Scene>& scenes, std::int64_t image,
                           const std::vector<Finding>& findings, Outline outline);

/// End the keys of the precisions, in their order: over all thresholds, at two of them, and for three ranges of areas.
constexpr std::array<const char*, 6> kPrecisionNames{"ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"};

/// From 0 to 1, or NaN where there are no such objects. The order of the images' verdicts does not matter.
std::array<double, kPrecisionNames.size()> average_precisions(const std::vector<detail::Scene>& scenes,
                                                              std::vector<Verdict> verdicts);

}  // namespace halftone::train
