// The scores in a result, whatever its task.
#pragma once

#include "train/base/record.h"

namespace halftone::train {

/// The score that is shown first, and that picks the best epoch.
struct Headline {
  std::string key;
  std::string name;  ///< Inside a sentence.
  bool is_percent = true;
  bool higher_is_better = true;

  /// "93.50%" or "0.1234".
  std::string text_of(double value) const;
};

/// Whether results use this key for something other than a score, such as a time or a count.
bool is_bookkeeping(std::string_view key);

/// What an epoch's line keeps of an evaluator's record. The tables that grow with the classes are left out, except for
/// `class_iou`.
Record brief_scores(const Record& scores);

/// Those of the validation split have keys that start with "val_".
Record as_validation(const Record& scores);

}  // namespace halftone::train
