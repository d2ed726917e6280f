// The parts of a report that go class by class.
#pragma once

#include <halftone/data/dataset.h>

#include "train/base/record.h"

namespace halftone::train {

/// A heading and a row for each class, with a column for each of the `keys` that the scores have. Empty if they have
/// none. The keys are among `class_iou`, `class_accuracy`, `class_box_ap` and `class_mask_ap`.
std::vector<std::vector<std::string>> class_table(const Record& scores, const std::vector<std::string>& keys);

// These return HTML, which is empty if the scores have nothing of the kind.
/// The scores by class, and the confusion matrix.
std::string classes_section(const Record& scores);
/// The `mistakes`, with their pictures from the set that was scored.
std::string mistakes_section(const Record& scores, const Dataset& scored);

}  // namespace halftone::train
