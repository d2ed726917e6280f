// How a workload's step scales with the number of ranks, each of which keeps its batch.
#pragma once

#include "cli/bench/bench.h"
#include "cli/doctor/job_check.h"

namespace halftone::train {

/// The milliseconds of a step on so many ranks. `launches` is its profile, as run_workload() gives it, and its kernels
/// take `alone_ms`. Collectives run one at a time. A bucket's runs beside the kernels until the optimizer needs it, and
/// any other holds them up. scripts/project_scaling.py does the same for links that are not at hand.
double projected_milliseconds(const Record& launches, double alone_ms, const Link& link, int ranks);

/// Times the workload on each rank by itself and on all together, and projects it to this job's ranks and to 2, 4 and 8
/// times as many. Without a batch size, each rank takes the workload's own.
Record measure_scaling(const std::string& workload, BenchOptions options, const Link& link);

}  // namespace halftone::train
