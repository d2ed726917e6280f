// COCO's average precision (Lin and others, 2014), with the conventions of pycocotools and the files that it reads.
#pragma once

#include <map>

#include "train/base/record.h"
#include "train/tasks/detection/findings.h"

namespace halftone::train {

enum class Outline : std::uint8_t { Box, Mask };

/// Whether one detection is a true or a false positive, with a bit for each pair of area range and IoU threshold.
struct Match {
  std::int64_t image = 0;  ///< Its index in the set, which breaks ties between scores.
  std::int64_t label = 0;
  double score = 0;
  std::uint64_t true_positive = 0;
  std::uint64_t false_positive = 0;  ///< Neither is set for a detection in a crowd or outside the range.
};

/// Matches the best 100 detections of each class with the objects of `scenes[image]`.
std::vector<Match> match_detections(const std::vector<detail::Scene>& scenes, std::int64_t image,
                                    const std::vector<Finding>& findings, Outline outline);

/// The suffixes of the result keys, in the order that average_precisions() returns the values.
constexpr std::array<const char*, 6> kPrecisionNames{"ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"};

/// From 0 to 1, or NaN where there are no such objects. The order of the images' matches does not matter. `by_class`
/// receives the first of them for each label that has objects.
std::array<double, kPrecisionNames.size()> average_precisions(const std::vector<detail::Scene>& scenes,
                                                              std::vector<Match> matches,
                                                              std::map<std::int64_t, double>* by_class = nullptr);

/// An entry of a results file. One with a mask has no box, from which pycocotools would take its area.
Record coco_result(const detail::SceneSource& set, std::int64_t image, const Finding& finding, Outline outline);

/// The set's own objects, whatever format they were read from.
Record coco_annotations(const detail::SceneSource& set);

}  // namespace halftone::train
