// Slurm starts a requeued job's script again from its first line, with the same job id. A run remembers which command
// of which job started it, so that the same command then resumes it.
#pragma once

#include <string>

#include "train/base/record.h"

namespace halftone::train {

/// What run.json keeps as "slurm_job": the cluster, the job's id, how often it has been requeued, and a digest of the
/// command. Null outside a job. Call it once for each training: the digest counts the calls, since one command line may
/// train several times.
Record next_slurm_job();

/// The run that the same command of this job wrote before a requeue, or an empty path. It is `out`, or without one the
/// oldest such run of `model` under runs/. A run that has been resumed since the requeue is passed over, so a script
/// that gives one command twice finds each of its runs in turn.
std::string run_from_before_requeue(const Record& job, const std::string& out, const std::string& model);

}  // namespace halftone::train
