#pragma once

#include "train/loop/run_state.h"
#include "train/loop/scorer.h"
#include "train/loop/training.h"

namespace halftone::train {

/// The training loop. Runs until the last step, `stop_after`, the end of the patience or a signal, then scores and
/// saves the run. If `take_folder` is set, the folder still holds another run: it is called after the first step, and
/// nothing is written before that.
void run_steps(const TrainOptions& options, const RunConfig& config, Learner& learner, Scorer& scorer, RunState& state,
               const TrainObserver& observer, std::function<void()> take_folder);

}  // namespace halftone::train
