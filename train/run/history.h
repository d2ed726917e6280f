#pragma once

#include <vector>

#include "train/base/record.h"

namespace halftone::train {

/// What a run has logged. Every entry has `steps` (done so far) and `time` (Unix seconds).
struct History {
  std::vector<Record> epochs;
  std::vector<Record> points;  ///< The loss, rate and scale, at least fifty times a run.
  std::vector<Record> events;  ///< Skipped steps, changes of the loss scale, and pinned layers.
};

}  // namespace halftone::train
