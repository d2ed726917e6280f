// The files that pycocotools reads.
#pragma once

#include "train/base/record.h"
#include "train/tasks/detection/average_precision.h"

namespace halftone::train {

/// An entry of a results file. One with a mask has no box, from which pycocotools would take its area.
Record coco_result(const detail::SceneSource& set, std::int64_t image, const Finding& finding, Outline outline);

/// The set's own objects, whatever format they were read from.
Record coco_annotations(const detail::SceneSource& set);

}  // namespace halftone::train
