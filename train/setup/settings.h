// A run's settings: its options under their flags' names, as a config file holds them, with the recipe's values filled
// in. A resumed run takes its flags from them.
#pragma once

#include "train/setup/run_config.h"

namespace halftone::train {

/// Is true in the settings of a run that fit() has made. No flags describe its optimizer or its data.
constexpr const char* kMadeByFit = "fit";

/// In the settings of such a run: the optimizer's rate when it began.
constexpr const char* kFirstRate = "first-lr";

Record settings_of(const TrainOptions& options, const RunConfig& config);

/// Throws if resuming with the settings `now` would change the recipe. Precision and device may differ, and a run that
/// `is_finished` may get more steps.
void require_same_run(const std::string& run, Record before, const Record& now, const RunConfig& config,
                      bool is_finished);

}  // namespace halftone::train
