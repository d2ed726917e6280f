// Reading a run's weights, however it ended.
#pragma once

#include <halftone/core/checkpoint.h>

#include "train/run/run_folder.h"

namespace halftone::train {

/// What the trainer keeps in a checkpoint beside the tensors: the settings, the history and the latest scores.
Record trainer_state_in(const Checkpoint& checkpoint, const std::string& path);

/// `given`, and after them the layers that these events have pinned to FP32.
std::vector<std::string> with_pinned_layers(std::vector<std::string> given, const std::vector<Record>& events);

struct RunWeights {
  RunDescription run;
  StateDict weights;
  std::string path;                   ///< The file that they are from.
  std::optional<std::int64_t> steps;  ///< Unknown for a run of release 0.1.0 that has lost its checkpoint.
};

/// The latest weights, or the best epoch's. They come from the checkpoint where that is newer than the published files,
/// as it is in a run that was killed or is still training.
RunWeights weights_of(const RunFolder& folder, bool best);

}  // namespace halftone::train
