#pragma once

#include "train/loop/run_state.h"
#include "train/loop/training.h"

namespace halftone::train {

/// The training loop. Runs until the last step, `stop_after` or a signal, then scores and saves the run.
void run_steps(const TrainOptions& options, const RunConfig& config, Learner& learner, Evaluator& evaluator,
               RunState& state, const TrainObserver& observer);

}  // namespace halftone::train
